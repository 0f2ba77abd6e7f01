"""How a run is carried out. None of it changes the result."""

import logging
from collections.abc import Callable, Generator
from dataclasses import dataclass, field

import pyarrow as pa
import torch

from raycls.data.sampling import Sampler
from raycls.experiments.records import CurvePoint
from raycls.ops.process_group import Team
from raycls.storage import Location

logger = logging.getLogger(__name__)

Feed = Callable[[Sampler, dict[int, pa.Table], range], Generator[pa.Table, None, None]]
"""Gives one table of samples an epoch, for a worker's shards."""


def draw_here(sampler: Sampler, shards: dict[int, pa.Table], epochs: range) -> Generator[pa.Table, None, None]:
    yield from sampler.epochs(shards, epochs)


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class Progress:
    phase: str
    epoch: int
    last_epoch: int
    look: CurvePoint | None
    """Set when this epoch ended with a look at the validation set."""


def log_progress(progress: Progress) -> None:
    if progress.look:
        logger.info("select: epoch %d, validation NDCG@10 %.4f", progress.epoch, progress.look.validation)
    elif progress.phase == "train" and progress.epoch % max(1, progress.last_epoch // 5) == 0:
        logger.info("train: epoch %d of %d", progress.epoch, progress.last_epoch)


@dataclass(frozen=True)
class Runtime:
    team: Team = field(default_factory=Team)
    device: torch.device = field(default_factory=default_device)
    feed: Feed = draw_here
    on_epoch: Callable[[Progress], None] = lambda progress: None
    checkpoints: Location | None = None
    """A path that is this run's alone, to which each phase adds its name."""
    checkpoint_seconds: float = 60
