"""The language model of both backbones, run on the stock modules' weights in fewer operations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.functional import rms_norm

from cog.models.kernels.cpu import Linear
from cog.models.tree.projection import Projection

Attend = Callable[[Any, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
"""From a layer's attention module and its queries, keys and values. Tensors are (tokens, heads, head_dim)."""
Run = Callable[[torch.Tensor, torch.Tensor, Attend], torch.Tensor]
"""From embeddings (tokens, hidden) and position ids to final hidden states (tokens, hidden)."""


class Decoder:
    def __init__(self, stock: Any, packs: bool) -> None:
        self.stock = stock
        self._projections = [
            (
                Projection(layer.self_attn, ("q_proj", "k_proj", "v_proj"), packs),
                Projection(layer.self_attn, ("o_proj",), packs),
                Projection(layer.mlp, ("gate_proj", "up_proj"), packs),
                Projection(layer.mlp, ("down_proj",), packs),
            )
            for layer in stock.layers
        ]
        # Layers and norms are still called as modules, where activation checkpointing and ZeRO-3 take hold.
        for layer in stock.layers:
            layer.forward = partial(_layer, layer)
            for norm in (layer.input_layernorm, layer.post_attention_layernorm):
                norm.forward = partial(_rms_norm, norm)

    def disable_fused_linears(self) -> None:
        """Call each linear layer as a module from now on, since ZeRO-3 has its weight only during that call."""
        for projections in self._projections:
            for projection in projections:
                projection.base = None

    def bind(self) -> Run:
        """The decoder under the adapter as it is now: for one pass, or for all the steps of a rollout."""
        return partial(self._run, [[projection.bind() for projection in layer] for layer in self._projections])

    def _run(
        self, linears: list[list[Linear]], hidden: torch.Tensor, position_ids: torch.Tensor, attend: Attend
    ) -> torch.Tensor:
        # The model's dtype alone decides precision, so that sampling and training round alike.
        with torch.autocast(hidden.device.type, enabled=False):
            cos, sin = (angles[0, :, None] for angles in self.stock.rotary_emb(hidden, position_ids))
            # Fold rotate_half's sign into sin, so RoPE is x * cos + roll(x) * sin.
            sin[..., : sin.shape[-1] // 2] *= -1
            for layer, own in zip(self.stock.layers, linears, strict=True):
                hidden = layer(hidden, cos, sin, own, attend)
            return self.stock.norm(hidden[None])[0]


def _layer(
    layer: Any, hidden: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, linears: list[Linear], attend: Attend
) -> torch.Tensor:
    """`hidden` is (tokens, hidden), and `cos` and `sin` are (tokens, 1, head_dim)."""
    (qkv_proj, o_proj, gate_up_proj, down_proj), attention = linears, layer.self_attn
    # (tokens, heads + 2 * kv_heads, head_dim)
    qkv = qkv_proj(layer.input_layernorm(hidden)).view(len(hidden), -1, attention.head_dim)
    kv_heads = qkv.shape[1] // (attention.num_key_value_groups + 2)
    qk, value = qkv.split_with_sizes((qkv.shape[1] - kv_heads, kv_heads), 1)
    qk = torch.addcmul(qk * cos, qk.roll(attention.head_dim // 2, -1), sin)  # RoPE
    query, key = qk.split_with_sizes((qk.shape[1] - kv_heads, kv_heads), 1)
    hidden = hidden + o_proj(attend(attention, query, key, value).flatten(1))
    gate, up = gate_up_proj(layer.post_attention_layernorm(hidden)).chunk(2, -1)  # each (tokens, intermediate)
    return hidden + down_proj(layer.mlp.act_fn(gate) * up)


def _rms_norm(norm: Any, hidden: torch.Tensor) -> torch.Tensor:
    return rms_norm(hidden, hidden.shape[-1:], norm.weight, norm.variance_epsilon)
