"""A forward and backward pass as a CUDA graph. A GPU runs each small operator sooner than Python can send the next."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fsscli.devices import hardware
from fsscli.models.base import Inputs

Backward = Callable[[Inputs, Tensor], Tensor]  # adds a batch's gradients to the weights', and returns its loss


class _Graph(NamedTuple):
    """With the tensors that it reads and writes."""

    kernels: torch.cuda.CUDAGraph
    given: list[Tensor]
    loss: Tensor
    weights: list[Tensor]  # those that the loss depends on
    gradients: list[Tensor]


class Replay:
    """Keeps a graph for each shape of batch. They share their memory, and draw the numbers of a plain pass."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._weights, self._device = weights, weights[0].device
        self._graphs: dict[Hashable, _Graph] = {}
        self._stream = torch.cuda.Stream(self._device)

    def forget(self) -> None:
        """Free the graphs' memory."""
        self._graphs.clear()

    def run(self, backward: Backward, inputs: Inputs, targets: Tensor, key: Hashable) -> Tensor:
        """``backward(inputs, targets)``. ``key`` stands for all but these tensors that it depends on."""
        given = [*inputs.tensors(), targets]
        key = key, *(values.shape for values in given)
        if key not in self._graphs:
            self._graphs[key] = self._capture(backward, inputs.map(torch.clone), targets.clone())
        graph = self._graphs[key]
        for place, values in zip(graph.given, given, strict=True):
            place.copy_(values)
        graph.kernels.replay()
        copies = torch._foreach_mul(graph.gradients, 1)  # the next replay overwrites them
        for weight, gradient in zip(graph.weights, copies, strict=True):
            weight.grad = gradient if weight.grad is None else weight.grad.add_(gradient)
        return graph.loss.clone()

    def _capture(self, backward: Backward, inputs: Inputs, targets: Tensor) -> _Graph:
        """It leaves the gradients and the random numbers as they were."""
        generator, kernels = hardware(self._device).generator, torch.cuda.CUDAGraph()
        earlier, state = self._take_gradients(), generator.get_state()
        pool = next((graph.kernels.pool() for graph in self._graphs.values()), None)
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(self._stream):
            backward(inputs, targets)  # libraries set themselves up on first use, which a graph cannot hold
            self._take_gradients()
            # Other threads go on pinning the next batches' memory.
            with torch.cuda.graph(kernels, pool, self._stream, capture_error_mode="thread_local"):
                loss = backward(inputs, targets)
        found = [(w, g) for w, g in zip(self._weights, self._take_gradients(), strict=True) if g is not None]
        for weight, gradient in zip(self._weights, earlier, strict=True):
            weight.grad = gradient
        generator.set_state(state)
        return _Graph(kernels, [*inputs.tensors(), targets], loss, [w for w, _ in found], [g for _, g in found])

    def _take_gradients(self) -> list[Tensor | None]:
        gradients = [weight.grad for weight in self._weights]
        for weight in self._weights:
            weight.grad = None
        return gradients
