"""Objects whose arrays go into Ray's object store once, however many tasks hold them."""

import io
import pickle
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import ray
from ray import cloudpickle

T = TypeVar("T")
SMALL_BYTES = 2**14
"""A smaller array is not worth an object of its own."""
KEPT_SECONDS = 2

_kept: dict[tuple[Any, ...], tuple[Any, threading.Timer]] = {}


@dataclass(frozen=True)
class Parcel(Generic[T]):
    """A pickle, with its arrays by reference."""

    shell: bytes
    arrays: list[Any]

    def open(self) -> T:
        """Return the object. Its arrays are read-only views of the node's one copy."""
        return pickle.loads(self.shell, buffers=ray.get(self.arrays))

    @contextmanager
    def kept_open(self) -> Iterator[T]:
        """Give the object, and keep it briefly, so that this worker's next task finds what it has cached."""
        key = self.shell, *self.arrays
        if kept := _kept.pop(key, None):
            kept[1].cancel()
        value = kept[0] if kept else self.open()
        yield value
        _kept[key] = value, (expiry := threading.Timer(KEPT_SECONDS, _kept.pop, (key, None)))
        expiry.daemon = True
        expiry.start()


class Store:
    """Packs parcels that share whatever arrays their objects share."""

    def __init__(self) -> None:
        self._stored: dict[tuple[int, int], tuple[Any, np.ndarray]] = {}

    def pack(self, value: T) -> Parcel[T]:
        arrays, shell = [], io.BytesIO()

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            content = np.frombuffer(buffer.raw(), np.uint8)
            if len(content) < SMALL_BYTES:
                return True
            if (place := (content.ctypes.data, len(content))) not in self._stored:
                self._stored[place] = ray.put(content), content  # kept, so that no other array takes its address
            arrays.append(self._stored[place][0])
            return False

        _Pickler(shell, protocol=5, buffer_callback=stays_inside).dump(value)
        return Parcel(shell.getvalue(), arrays)


class _Pickler(cloudpickle.CloudPickler):
    """Sends a tensor as an array, since torch's own pickles are copied into every process."""

    def reducer_override(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.Tensor and value.layout == torch.strided:
            return _as_tensor, (value.numpy(force=True),)
        return super().reducer_override(value)


def _as_tensor(array: np.ndarray) -> Any:
    import torch

    with warnings.catch_warnings(action="ignore"):  # that the array is read-only
        return torch.from_numpy(array)
