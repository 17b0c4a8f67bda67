"""A decoding step as one launch. A 7B model's step is a thousand small kernels, and a GPU would wait for Python."""

from collections.abc import Callable

import torch


class GraphedFunction:
    """Runs a function of tensors that have up to `rows` rows. Rows must be independent, and a repeated one harmless."""

    def __init__(self, function: Callable[..., torch.Tensor], rows: int) -> None:
        self.function, self.rows = function, rows
        self._inputs: list[torch.Tensor] = []

    def __call__(self, *inputs: torch.Tensor) -> torch.Tensor:
        count = len(inputs[0])
        picks = torch.arange(self.rows, device=inputs[0].device).clamp_(max=count - 1)
        if not self._inputs:
            self._inputs = [tensor[picks] for tensor in inputs]
            self._graph, self._output = record(lambda: self.function(*self._inputs))
        for fixed, tensor in zip(self._inputs, inputs, strict=True):
            torch.index_select(tensor, 0, picks, out=fixed)
        self._graph.replay()
        return self._output[:count]


def record(work: Callable[[], torch.Tensor]) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()  # libraries set themselves up on a first call, which cannot be recorded
    torch.cuda.current_stream().wait_stream(stream)
    # Other threads, such as NCCL's watchdog, may go on using CUDA meanwhile.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        output = work()
    return graph, output
