"""Loading and saving models and adapters. Weights are safetensors: no pickle is ever read."""

import gc
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

from cog.errors import UserError
from cog.policies.checkpoint import ADAPTER_WEIGHTS, is_adapter
from cog.policies.local.backbones import Backbone, backbone_for
from cog.policies.local.model import LocalModel
from cog.settings import Lora, Runtime


def load_model(source: str, runtime: Runtime, trainable: bool = False) -> LocalModel:
    """Load a model by name or folder, or an adapter folder on top of the model that it names."""
    gc.collect()  # the last stage's model and trainer refer to each other, and would stay in memory beside this one
    backbone = load_backbone(source, choose_dtype(runtime.dtype))
    backbone.model.to(PartialState().device if torch.cuda.is_available() else "cpu")
    model = LocalModel(backbone, runtime)
    if is_adapter(source):
        _adopt(model, load_adapter(backbone.model, source, trainable))
    return model


def load_backbone(source: str, dtype: torch.dtype | str) -> Backbone:
    """The stock model under `source`, without any adapter."""
    name = base_name(source)
    try:
        family = backbone_for(AutoConfig.from_pretrained(name).model_type, name)
        model = AutoModelForImageTextToText.from_pretrained(name, dtype=dtype, use_safetensors=True)
        processor = AutoProcessor.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot load the model {name}: {str(error).splitlines()[0]}") from error
    return family(model.requires_grad_(False), processor)


def base_name(source: str) -> str:
    return PeftConfig.from_pretrained(source).base_model_name_or_path if is_adapter(source) else source


def load_adapter(model: Any, folder: str, trainable: bool = False) -> Any:
    path = Path(folder) / ADAPTER_WEIGHTS
    if not path.is_file():
        raise UserError(f"{folder} has no {ADAPTER_WEIGHTS}")
    try:
        network = PeftModel.from_pretrained(model, folder, is_trainable=trainable)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"the adapter in {folder} does not fit its base model: {error!s:.300}") from error
    # PEFT only warns about these, and the result would be a partly untrained model.
    with safe_open(path, "pt") as stored:
        unmatched = set(stored.keys()) ^ set(get_peft_model_state_dict(network, save_embedding_layers=False))
    if unmatched:
        raise UserError(f"{len(unmatched)} tensors differ between {path} and its base model, such as {min(unmatched)}")
    return network


def add_adapter(model: LocalModel, lora: Lora, seed: int) -> None:
    torch.manual_seed(seed)
    _adopt(model, get_peft_model(model.network, lora_config(model.backbone, lora)))


def lora_config(backbone: Backbone, lora: Lora) -> Any:
    # Bare names such as q_proj would also match the vision tower, whose features we cache.
    targets = rf".*\.{backbone.decoder_name}\.layers\.\d+\.(self_attn|mlp)\.\w+_proj"
    return LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=targets)


def _adopt(model: LocalModel, network: Any) -> None:
    model.network = network
    for module in network.modules():
        if isinstance(module, LoraLayer):
            # PEFT would copy each input to float32, only for autocast to copy it back.
            module.cast_input_dtype_enabled = False


def choose_dtype(name: str) -> torch.dtype:
    if name != "auto":
        return getattr(torch, name)
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
