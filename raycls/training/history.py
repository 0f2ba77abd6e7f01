"""How far a phase of training has come."""

from pydantic import BaseModel


def warm_up(max_epochs: int) -> int:
    """Return the first epoch at which settings are judged against others. Stronger regularisation starts slowly."""
    return max_epochs // 3


class CurvePoint(BaseModel):
    """One validation step."""

    epoch: int
    loss: float | None
    terms: dict[str, float] = {}
    """The named parts of the loss."""
    seconds: float
    """Sampling and training time so far."""
    validation: float


class History(BaseModel):
    epoch: int = 0
    seconds: float = 0
    cpu_seconds: float = 0
    """Of all workers, with the building of the model."""
    terms: dict[str, float] = {}
    """The named parts of the latest epoch's loss."""
    curve: list[CurvePoint] = []

    @property
    def best(self) -> CurvePoint:
        return max(self.curve, key=lambda point: point.validation)

    def is_behind(self, leader: "History", max_epochs: int) -> bool:
        """Return whether the leader had done as well by the last validation step, unless that was in the warm-up."""
        if not self.curve or (epoch := self.curve[-1].epoch) < warm_up(max_epochs):
            return False
        return any(point.validation >= self.best.validation for point in leader.curve if point.epoch <= epoch)

    def is_stale(self, patience: int) -> bool:
        return bool(self.curve) and len(self.curve) - 1 - self.curve.index(self.best) >= patience
