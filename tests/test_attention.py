import pytest
import torch

from cog.models.kernels.attention import attention, causal_bias, explicit_attention


@pytest.mark.parametrize("queries", [1, 7, 150, 200])
def test_every_kernel_equals_the_textbook(queries):
    torch.manual_seed(0)
    query, key, value = (torch.randn(2, heads, length, 16) for heads, length in [(6, queries), (2, 200), (2, 200)])
    future = torch.arange(200) > torch.arange(200 - queries, 200)[:, None]
    scores = (query @ key.repeat_interleave(3, 1).mT / 4).masked_fill(future, -torch.inf)
    expected = scores.softmax(-1) @ value.repeat_interleave(3, 1)

    bias = causal_bias(queries, 200, query.dtype, query.device)
    torch.testing.assert_close(explicit_attention(query, key, value, bias, 0.25), expected, atol=1e-5, rtol=0)
    for dtype, tolerance in [(torch.float32, 1e-5), (torch.bfloat16, 0.04)]:
        inputs = [tensor.to(dtype) for tensor in (query, key, value)]
        output = attention(*inputs, bias.to(dtype) if queries < 200 else None, 0.25)
        torch.testing.assert_close(output.float(), expected, atol=tolerance, rtol=0)
