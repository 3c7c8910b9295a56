"""Replay a step as one CUDA graph. A ViT's kernels take less time to run than to launch."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import fields, replace

import torch
from torch import Tensor

from vitrail.training.feed import Batch

_TENSORS = [field.name for field in fields(Batch) if field.type is Tensor]


class GraphedStep:
    """For batches of one shape. The first two steps of each `phase` run as usual."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = parameters
        self.possible = True
        self.forget()

    def forget(self, phase: Hashable = None) -> None:
        self._phase, self._steps = phase, 0
        self._captured: tuple[torch.cuda.CUDAGraph, Batch, Tensor, list[Tensor | None]] | None
        self._captured = None

    def __call__(self, step: Callable[[Batch], Tensor], batch: Batch, phase: Hashable) -> Tensor:
        """`step` leaves gradients and returns the loss. It must do the same throughout a phase."""
        if phase != self._phase:
            self.forget(phase)
        self._steps += 1
        if self._steps == 1 or not self.possible:  # the first compiles and tunes
            return step(batch)
        if self._steps == 2:
            return self._watched(step, batch)
        if self._captured is None:
            own = replace(batch, **{name: getattr(batch, name).clone() for name in _TENSORS})
            # Another thread may be fetching batches meanwhile.
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), None, None, "thread_local"):
                loss = step(own)
            self._captured = graph, own, loss, [parameter.grad for parameter in self.parameters]
        graph, own, loss, gradients = self._captured
        for name in _TENSORS:
            getattr(own, name).copy_(getattr(batch, name))
        graph.replay()
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient
        return loss.clone()

    def _watched(self, step: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        """A model that makes the host wait for the device cannot be captured."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                loss = step(batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        self.possible = not any("called a synchronizing" in str(w.message) for w in caught)
        return loss
