"""CUDA graphs. At the resolutions used here, launching a kernel takes longer than running it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

TensorFunction = Callable[..., Sequence[Tensor]]


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    static_inputs: list[Tensor]
    static_outputs: Sequence[Tensor]


def wrap_in_cuda_graphs(function: TensorFunction, device: str) -> TensorFunction:
    """Return an equivalent function. On CUDA, it replays one graph for each set of input shapes."""
    if device != "cuda":
        return function
    graphs: dict[tuple[torch.Size, ...], _CapturedGraph] = {}
    # The graphs can share a memory pool, since each one's outputs are copied before the next runs.
    pool = torch.cuda.graph_pool_handle()
    stream = torch.cuda.Stream()

    def capture_graph(inputs: Sequence[Tensor]) -> _CapturedGraph:
        graph = torch.cuda.CUDAGraph()
        static_inputs = [tensor.clone() for tensor in inputs]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function(*static_inputs)  # lazy initialization must happen outside the capture
        # Another thread may be rendering during the capture.
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            return _CapturedGraph(graph, static_inputs, static_outputs=function(*static_inputs))

    def replay_graph(*inputs: Tensor) -> Sequence[Tensor]:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in graphs:
            graphs[shapes] = capture_graph(inputs)
        graph, static_inputs, static_outputs = graphs[shapes]
        for static_input, tensor in zip(static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        graph.replay()
        return [tensor.clone() for tensor in static_outputs]

    return replay_graph
