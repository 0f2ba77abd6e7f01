"""What every model provides, and what a gradient model adds to it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from raycls.config import Settings
from raycls.data.dataset import TrainingData
from raycls.data.sampling import Sampling
from raycls.models.scorers import DotProduct, Scorer
from raycls.ops.graph import InteractionGraph
from raycls.ops.sparse import normalise

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Context:
    """Where a model is built."""

    seed: int = 0
    device: torch.device = CPU
    columns: range | None = None
    """The embedding columns that this worker holds. None is all of them."""


class Model(ABC):
    """A model that fits in one call. Give a subclass its settings by annotating `settings`."""

    settings: Settings
    """Their defaults are the `paper` recipe."""
    tuned: ClassVar[dict[str, Any]] = {}
    """What the `tuned` recipe changes, on any data."""
    social: ClassVar[bool] = False
    method: ClassVar[int] = 1
    """Raise this when the model's numbers change, so that its stored runs are not taken as finished."""

    def __init__(self, data: TrainingData, settings: Settings, context: Context) -> None:
        super().__init__()
        self.data, self.settings, self.context = data, settings, context

    @classmethod  # noqa: B027
    def check_size(cls, users: int, items: int) -> None:
        """Refuse data that is too large for this model."""


class ClosedFormModel(Model):
    @abstractmethod
    def fit(self) -> Scorer: ...


class GradientSettings(Settings):
    dim: int = Field(64, ge=1, le=4096)
    """Embedding width."""
    init_std: float = Field(0.1, gt=0)
    """Standard deviation of the initial embeddings."""
    learning_rate: float = Field(1e-3, gt=0)
    """Adam's rate for the embeddings."""
    dense_learning_rate: float = Field(1e-3, gt=0)
    """Adam's rate for all other weights."""
    l2: float = Field(1e-4, ge=0)
    """Weight of ½‖row‖² / batch size, over each batch row's user, positive and negative embedding."""
    weight_decay: float = Field(0, ge=0)
    """Weight of ½‖row‖² / interactions, over all embeddings. Unlike `l2`, it holds rare items as firmly as the rest."""
    loss: Literal["bpr", "softmax"] = "bpr"
    """`bpr` has one true negative a row. `softmax` sets a user's mean positive score against shared negatives."""
    rivals: float = Field(10, gt=0)
    """How many unseen items the positive must beat in the softmax: log(1 + rivals · mean exp(negative - positive)).
    A full softmax would have the whole catalogue, and so learns the training pairs by heart."""
    shared_negatives: int = Field(1024, ge=1)
    """How many of the batch's negatives the softmax loss uses for every row."""
    popular_negatives: float = Field(0, ge=0, lt=1)
    """The share of those that is drawn by popularity instead, and weighted down to undo the bias.
    In a large catalogue uniform draws rarely meet the popular items, which are the ones that compete for the top."""
    sampling: Sampling = "users"
    """`users` draws a user and then one of their items. `edges` visits each interaction once an epoch."""
    user_balance: float = Field(0, ge=0, le=1)
    """A row's loss is weighted by its user's item count to minus this power, as metrics count each user once."""
    batch_size: int = Field(2048, ge=1)
    """Rows in a step, unless `steps_per_epoch` is set."""
    steps_per_epoch: int | None = Field(None, ge=2, le=10_000)
    """A step costs the whole graph, so fixing the steps keeps an epoch linear in the data."""
    average_decay: float = Field(0, ge=0, lt=1)
    """Decay a step of the weight average that is evaluated, which is updated once an epoch. 0 uses the last weights."""
    epochs: int | None = Field(None, ge=1)
    """Train exactly this long, with no selection and no refit."""
    max_epochs: int = Field(1500, ge=1)
    """The longest that selection trains."""
    validate_every: int = Field(20, ge=1)
    """Epochs between looks at the validation set."""
    patience: int = Field(10, ge=1)
    """Selection ends after this many looks without a new best."""


class GraphSettings(GradientSettings):
    layers: int = Field(3, ge=1, le=16)
    """Propagation depth."""
    hide_edges: bool = False
    """Take each batch's interactions out of the graph for its step, so the model cannot read off its answer."""

    @model_validator(mode="after")
    def _hiding_needs_few_edges(self) -> Self:
        if self.hide_edges and self.steps_per_epoch is None:
            raise ValueError("hide_edges needs steps_per_epoch, or one batch could hide the whole graph")
        return self


FAST_RECIPE: dict[str, Any] = {
    "learning_rate": 0.03,
    "dense_learning_rate": 0.003,
    "l2": 3e-3,
    "loss": "softmax",
    "shared_negatives": 256,
    "popular_negatives": 0.5,
    "sampling": "edges",
    "steps_per_epoch": 10,
    "average_decay": 0.97,
    "max_epochs": 200,
    "validate_every": 10,
    "patience": 4,
}
"""Few large steps: where each model's `tuned` recipe starts from."""


@dataclass(frozen=True)
class Embeddings:
    """A propagation's result, in this worker's columns."""

    users: Sequence[Tensor]
    """One or more [users, columns] views, which `head` turns into one vector a user."""
    items: Tensor
    """[items asked for, columns]"""
    side: Sequence[Tensor] = ()
    """[users, columns] views for `side_loss`."""


class GradientModel(Model, nn.Module):
    """A propagation over the whole graph, and a head over a batch's users. Dense weights are made in `build`."""

    settings: GradientSettings
    columns_independent: ClassVar[bool] = True
    """Whether `propagate` never mixes embedding columns, so that workers can divide them."""
    side_users: int = 0
    """How many of a batch's users `side_loss` is given."""

    def __init__(self, data: TrainingData, settings: GradientSettings, context: Context) -> None:
        super().__init__(data, settings, context)
        columns = list(context.columns or range(settings.dim))
        with torch.random.fork_rng(devices=[]):  # drawn whole and on the CPU, so that only the seed decides them
            torch.default_generator.manual_seed(context.seed)
            self.user_table, self.item_table = (
                nn.Parameter(torch.randn(rows, settings.dim)[:, columns] * settings.init_std)
                for rows in data.interactions.shape
            )
            self.build()
        self.to(context.device)

    def build(self) -> None:
        """Make the graphs and the dense weights."""

    @abstractmethod
    def propagate(self, items: Tensor, batch_edges: Tensor | None = None) -> Embeddings:
        """Embeddings of all users and of `items`. `batch_edges` are the interactions being predicted, if training."""

    def head(self, views: Sequence[Tensor], users: Tensor) -> Tensor:
        """[len(users), dim] from these users' full-width rows of each view."""
        return views[0]

    def side_loss(self, views: Sequence[Tensor], rows: slice) -> Tensor | float:
        """The part that `rows` add to a further loss over these [side_users, dim] views."""
        return 0.0

    def scorer(self, users: Tensor, items: Tensor) -> Scorer:
        return DotProduct(users, items)

    def describe_users(self) -> dict[str, Tensor]:
        """Figures by user to keep with a run."""
        return {}


class GraphModel(GradientModel):
    settings: GraphSettings
    normalisation: ClassVar[tuple[float, float]] = (0.5, 0.5)
    """Powers of the user's and the item's degree that divide an interaction."""

    def build(self) -> None:
        self._graph = InteractionGraph(normalise(self.data.interactions, *self.normalisation), self.context.device)

    def graph(self, batch_edges: Tensor | None) -> InteractionGraph:
        return self._graph.without(batch_edges) if self.settings.hide_edges and batch_edges is not None else self._graph
