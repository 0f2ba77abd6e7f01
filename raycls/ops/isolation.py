"""Running a model's code apart from the program that called raycls."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.utils import deterministic

_TURN = threading.RLock()
"""torch's generators and default type belong to the process, so threads take turns with them."""


@contextmanager
def isolated(seed: int, device: torch.device, gradients: bool = True) -> Iterator[None]:
    """Give the enclosed code seeded generators and torch's usual modes, and then put the host's back."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        torch.cuda.init()
        generators.append(torch.cuda.default_generators[index])
    with _TURN, torch.inference_mode(False), torch.set_grad_enabled(gradients):
        states, dtype = [generator.get_state() for generator in generators], torch.get_default_dtype()
        mode, fills = torch.get_deterministic_debug_mode(), deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
        try:
            torch.set_default_dtype(torch.float32)
            if device.type == "cpu" and not mode:  # or threads add up the gradient of `table[rows]` in any order
                torch.set_deterministic_debug_mode("warn")
                deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
            for generator in generators:
                generator.manual_seed(seed)
            yield
        finally:
            torch.set_default_dtype(dtype)
            torch.set_deterministic_debug_mode(mode)
            deterministic.fill_uninitialized_memory = fills  # type: ignore[attr-defined]
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
