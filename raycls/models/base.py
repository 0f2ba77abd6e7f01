"""The base classes of models that use torch: one fitted in a single call, and those trained by gradient steps."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from raycls.config import Settings
from raycls.data.dataset import TrainingData
from raycls.data.sampling import Sampling
from raycls.models.losses import Batch, Embeddings, bpr_loss, softmax_loss
from raycls.models.model import Context, Model
from raycls.models.recipes import FAST_RECIPE, LARGE_RECIPE, WIDE_PAIRS, WIDE_RECIPE
from raycls.models.retrieval import Retriever
from raycls.models.scorers import DotProduct
from raycls.ops.collectives import Routed, all_to_all
from raycls.ops.graph import InteractionGraph
from raycls.ops.isolation import isolated
from raycls.ops.sparse import normalise

__all__ = ["FAST_RECIPE", "Batch", "ClosedFormModel", "Embeddings", "GradientModel", "GraphModel"]


class ClosedFormModel(Model):
    """A model that is fitted in one call, during which torch's generator is seeded."""

    uses_gpu = True

    @classmethod
    def fitted(cls, data: TrainingData, settings: Settings, context: Context) -> Retriever:
        with isolated(context.seed, context.device):
            return super().fitted(data, settings, context)

    @abstractmethod
    def fit(self) -> Retriever:
        """Return a `Scorer`, or any other `Retriever`, fitted to `self.data`."""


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
    """Epochs between validation steps."""
    patience: int = Field(10, ge=1)
    """Selection ends after this many validation steps without a new best."""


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


class GradientModel(Model, nn.Module):
    """A propagation over the whole graph, a head over a batch's users, and a loss. Dense weights are made in `build`.

    `self.user_table` and `self.item_table` are the embeddings. The trainer adds their L2 penalty to any loss.
    """

    settings: GradientSettings
    uses_gpu = True
    columns_independent: ClassVar[bool] = False
    """Whether workers may divide the embedding columns. That needs a `propagate` that neither mixes columns nor draws
    random numbers. It is ignored in a model with its own `loss`, and a subclass does not inherit it."""
    side_users: int | None = None
    """How many of a batch's users `side_loss` is given. None is all of them."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.columns_independent = vars(cls).get("columns_independent", False) and cls.loss is GradientModel.loss

    @classmethod
    def tuned_for(cls, data: TrainingData) -> dict[str, Any]:
        """Suit the width and the batches to the data's size, in a model that has a ladder and leaves its width open."""
        pairs = data.interactions.nnz
        if not cls.ladder or "dim" in cls.tuned or pairs < WIDE_PAIRS.start:
            return {}
        return WIDE_RECIPE if pairs in WIDE_PAIRS else LARGE_RECIPE

    @classmethod
    def ladder_for(cls, settings: GradientSettings) -> dict[str, float]:
        return {key: factor for key, factor in cls.ladder.items() if key != "rivals" or settings.loss == "softmax"}

    @classmethod
    def least_memory(cls, data: TrainingData, settings: GradientSettings) -> int:
        """Count the embeddings, their gradients, Adam's two moments and the copy that is evaluated."""
        return 5 * 4 * sum(data.interactions.shape) * settings.dim

    def __init__(self, data: TrainingData, settings: GradientSettings, context: Context) -> None:
        super().__init__(data, settings, context)
        columns = list(context.columns or range(settings.dim))
        with isolated(context.seed, context.device):  # drawn whole and on the CPU, so that only the seed decides them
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
        """Return the embeddings of all users and of `items`.

        Args:
            items: Item rows, which may repeat.
            batch_edges: In training, the numbers of the interactions that are being predicted.
        """

    def head(self, views: Sequence[Tensor], users: Tensor) -> Tensor:
        """Return one vector for each of `users`.

        Args:
            views: Their rows of each of `Embeddings.users`.
            users: Their row numbers.
        """
        return views[0]

    def loss(self, batch: Batch, generator: torch.Generator) -> dict[str, Tensor]:
        """Return the named terms whose sum is minimised. Each is logged and recorded under its name.

        Every worker is given the whole batch and the same random numbers, so a term needs no thought of workers.

        Args:
            batch: The step's users, positives and negatives.
            generator: A generator on the model's device, seeded by the run's seed, the epoch and the step.
        """
        return self.shared_loss(self.propagate(batch.items, batch.edges), batch)

    def shared_loss(self, embeddings: Embeddings, batch: Batch) -> dict[str, Tensor]:
        """Return the term `bpr` or `softmax`, as the settings say, and `side` if the embeddings have side views.

        Workers divide this work. Each returns its part times their number, as the trainer averages over them.

        Args:
            embeddings: A propagation's result for `batch.items`.
            batch: The step's rows.
        """
        group, users = batch.group, batch.distinct_users
        ranking_loss = bpr_loss if self.settings.loss == "bpr" else softmax_loss
        item_parts, finish = ranking_loss(embeddings.items, batch)
        views = [view.index_select(0, users) for view in embeddings.users]
        if self.context.columns is None:  # the head sees every user, so its random numbers are those of one worker
            views = [self.head(views, users)]
        routed: list[Routed] = [(view, batch.users_by_worker) for view in views]
        routed += [(view.index_select(0, batch.side_users), None) for view in embeddings.side]
        side_start, items_start = len(views), len(routed)
        del embeddings, views  # on large data these tables and the rows sent are a third of a step's memory
        received = all_to_all(group, [*routed, *item_parts], self.divided_width)
        del routed, item_parts
        views, side, items = received[:side_start], received[side_start:items_start], received[items_start:]
        vectors = views[0] if self.context.columns is None else self.head(views, users[group.share(len(users))])
        terms = {self.settings.loss: finish(vectors, *items)}
        if side:
            terms["side"] = self.side_loss(side, group.share(len(batch.side_users)))  # type: ignore[index]
        return {name: term * group.size if group.size > 1 else term for name, term in terms.items()}

    def side_loss(self, views: Sequence[Tensor], rows: slice) -> Tensor:
        """Return what `rows` add to a further loss over users. For one over items or row numbers, write `loss`.

        Args:
            views: The batch's users' rows of each of `Embeddings.side`.
            rows: This worker's share of them.
        """
        return views[0].new_zeros(())

    @property
    def divided_width(self) -> int | None:
        """The number of columns that the workers divide, or None if each has them all."""
        return None if self.context.columns is None else self.settings.dim

    def scorer(self, users: Tensor, items: Tensor) -> Retriever:
        """Return what serves the final vectors of all `users` and `items`."""
        return DotProduct(users, items)

    def describe_users(self) -> dict[str, Tensor]:
        """Return figures by user to keep with a run."""
        return {}


class GraphModel(GradientModel):
    """A gradient model that has the normalised interaction graph."""

    settings: GraphSettings
    normalisation: ClassVar[tuple[float, float]] = (0.5, 0.5)
    """Powers of the user's and the item's degree that divide an interaction."""

    @cached_property
    def _graph(self) -> InteractionGraph:
        return InteractionGraph(normalise(self.data.interactions, *self.normalisation), self.context.device)

    def build(self) -> None:
        self.graph(None)  # now, so that no step waits for it

    def graph(self, batch_edges: Tensor | None) -> InteractionGraph:
        """Return the interaction graph R for a step.

        Its `from_items(table, items)` gives R · table and the table's rows for `items`; `to_items(users, items)` gives
        those rows of Rᵀ · users; and `layer_mean(user_table, item_table, items, layers, layer_zero)` is LightGCN.

        Args:
            batch_edges: What `propagate` was given. If `hide_edges` is set, the graph is without them.
        """
        return self._graph.without(batch_edges) if self.settings.hide_edges and batch_edges is not None else self._graph
