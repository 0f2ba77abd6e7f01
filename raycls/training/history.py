"""How far a phase of training has come."""

from pydantic import BaseModel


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

    def is_stale(self, patience: int) -> bool:
        return bool(self.curve) and len(self.curve) - 1 - self.curve.index(self.best) >= patience
