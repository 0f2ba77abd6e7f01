"""One phase's checkpoint: a safetensors file with all the trainer's tensors and the loop's history."""

import logging
import zlib
from contextlib import suppress

import numpy as np
import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from raycls.experiments.records import CurvePoint
from raycls.storage import Location

logger = logging.getLogger(__name__)
PHASES = ("select", "train")


class History(BaseModel):
    """How far a phase has come."""

    epoch: int = 0
    seconds: float = 0
    curve: list[CurvePoint] = []

    @property
    def best(self) -> CurvePoint:
        return max(self.curve, key=lambda look: look.validation)

    def is_stale(self, patience: int) -> bool:
        return bool(self.curve) and len(self.curve) - 1 - self.curve.index(self.best) >= patience


def phase_file(checkpoints: Location, phase: str) -> Location:
    return checkpoints.parent / f"{checkpoints.name}.{phase}.safetensors"


def _checksum(tensors: dict[str, Tensor]) -> int:
    return sum(
        zlib.crc32(np.ascontiguousarray(tensor.numpy()).data, zlib.crc32(f"{name} {tensor.dtype}".encode()))
        for name, tensor in tensors.items()
    )


def write_checkpoint(file: Location, history: History, state: dict[str, Tensor]) -> None:
    tensors = state | {"history": torch.tensor(list(history.model_dump_json().encode()), dtype=torch.uint8)}
    file.write(save(tensors | {"checksum": torch.tensor(_checksum(tensors))}))


def read_checkpoint(file: Location) -> tuple[History, dict[str, Tensor]]:
    """A fresh start if there is no checkpoint, or a damaged one."""
    with suppress(FileNotFoundError):
        with suppress(SafetensorError, KeyError):
            tensors = load(file.read())
            if tensors.pop("checksum").item() == _checksum(tensors):
                return History.model_validate_json(tensors.pop("history").numpy().tobytes()), tensors
        logger.warning("%s is damaged, so this phase starts again.", file)
    return History(), {}


def discard_checkpoints(checkpoints: Location) -> None:
    for phase in PHASES:
        phase_file(checkpoints, phase).delete()
