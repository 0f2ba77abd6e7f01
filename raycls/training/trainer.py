"""A gradient model with its optimiser and weight average: steps, scoring, and state."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from raycls.data.dataset import TrainingData
from raycls.models.base import Context, Embeddings, GradientModel, GradientSettings
from raycls.models.scorers import Scorer
from raycls.ops.losses import log_sum_exp_dots
from raycls.ops.process_group import Dealt, Team
from raycls.training.batches import Batch, Batcher

TABLES = ("user_table", "item_table")


class Trainer:
    def __init__(
        self,
        kind: type[GradientModel],
        data: TrainingData,
        settings: GradientSettings,
        seed: int,
        team: Team,
        device: torch.device,
    ) -> None:
        self.settings, self.team = settings, team
        self.columns = team.share(settings.dim) if kind.columns_independent else slice(None)
        self.model = kind(data, settings, Context(seed, device, range(settings.dim)[self.columns]))
        self.batcher = Batcher(self.model, team)
        self.weights = dict(self.model.named_parameters())
        tables = [self.weights[name] for name in TABLES]
        dense = [weight for name, weight in self.weights.items() if name not in TABLES]
        self.replicated = dense if kind.columns_independent else tables + dense
        groups = [
            {"params": tables, "lr": settings.learning_rate},
            {"params": dense, "lr": settings.dense_learning_rate},
        ]
        self.optimiser = torch.optim.Adam(groups, fused=True)
        self.average = {
            name: weight.detach().clone() for name, weight in self.weights.items() if settings.average_decay
        }

    def train_epoch(self, epoch: int, steps: np.ndarray, edges: np.ndarray, negatives: np.ndarray) -> float:
        """Train on the whole team's samples for this epoch, counted from 1. Gives this worker's part of the loss."""
        losses = [self.step(batch) for batch in self.batcher.batches(epoch, steps, edges, negatives)]
        decay = self.settings.average_decay ** len(losses)
        for name, average in self.average.items():
            average.lerp_(self.weights[name].detach(), (1 - decay) / (1 - decay**epoch))  # unbiased by the start
        return torch.stack(losses).mean().item()

    def step(self, batch: Batch) -> Tensor:
        """Nothing in here reads a value back from the device."""
        self.optimiser.zero_grad()
        loss = self.loss(batch)
        loss.backward()
        self.team.add_up(weight.grad for weight in self.replicated if weight.grad is not None)
        for name, penalties in zip(TABLES, (batch.user_penalties, batch.item_penalties), strict=True):
            table = self.weights[name]
            if table.grad is not None:  # the L2 term's gradient, added in place
                table.grad.addcmul_(table.detach(), penalties[:, None])
        self.optimiser.step()
        return loss.detach()

    def loss(self, batch: Batch) -> Tensor:
        """This worker's part of the batch's loss, without the L2 term."""
        rivals = batch.negatives if self.settings.loss == "bpr" else batch.shared_negatives
        embeddings = self.model.propagate(torch.cat([batch.positives, rivals]), batch.edges)
        positives, negatives = embeddings.items.split([len(batch.positives), len(rivals)])
        if self.settings.loss == "bpr":
            users, side_loss, (margins,) = self._my_part(
                batch, embeddings, (negatives - positives, batch.rows_by_worker)
            )
            losses = F.softplus((users.index_select(0, batch.my_owners) * margins).sum(1))
            return losses @ batch.my_weights[batch.my_owners] + side_loss
        # Only the mean of a user's positives counts, so they are added up before the workers exchange them.
        summed = positives.new_zeros(len(batch.users), positives.shape[1]).index_add_(0, batch.owners, positives)
        parts = (summed, batch.users_by_worker), (negatives, None)
        users, side_loss, (summed, negatives) = self._my_part(batch, embeddings, *parts)
        against = log_sum_exp_dots(users, negatives, batch.shared_offsets, batch.my_seen_negatives)
        losses = F.softplus(against - (users * summed).sum(1) / batch.my_row_counts)
        return losses @ (batch.my_weights * batch.my_row_counts) + side_loss

    def _my_part(
        self, batch: Batch, embeddings: Embeddings, *items: Dealt
    ) -> tuple[Tensor, Tensor | float, list[Tensor]]:
        """In one exchange: the vectors of this worker's users, its part of the side loss, and its rows of `items`."""
        views: list[Dealt] = [(view.index_select(0, batch.users), batch.users_by_worker) for view in embeddings.users]
        side: list[Dealt] = [(view.index_select(0, batch.side_users), None) for view in embeddings.side]
        dealt = self.team.deal([*views, *side, *items], self.settings.dim)
        my_views, side_views, my_items = dealt[: len(views)], dealt[len(views) : -len(items)], dealt[-len(items) :]
        side_loss = self.model.side_loss(side_views, self.team.share(len(batch.side_users))) if side else 0.0
        return self.model.head(my_views, batch.my_users), side_loss, my_items

    @torch.no_grad()
    def snapshot(self) -> tuple[Scorer, dict[str, np.ndarray]]:
        """The scorer of the averaged weights, and what the model says about each user. Every worker must call this."""
        model = self.model
        users, items = (torch.arange(count, device=model.context.device) for count in model.data.interactions.shape)
        with self._averaged():
            embeddings = model.propagate(items)
            views = [self.team.join_columns(view, self.settings.dim) for view in embeddings.users]
            item_vectors = self.team.join_columns(embeddings.items, self.settings.dim)
            scorer = model.scorer(model.head(views, users).detach().clone(), item_vectors)
            return scorer, {name: values.cpu().numpy() for name, values in model.describe_users().items()}

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        current = {name: self.weights[name].data for name in self.average}
        for name, average in self.average.items():
            self.weights[name].data = average
        try:
            yield
        finally:
            for name, data in current.items():
                self.weights[name].data = data

    @torch.no_grad()
    def state(self) -> dict[str, Tensor]:
        """Whole tensors, so that any number of workers can carry on from them. Every worker must call this."""
        state = {}
        for name, weight in self.weights.items():
            average = {"average": self.average[name]} if self.average else {}
            for role, tensor in ({"weight": weight.data} | average | self.optimiser.state[weight]).items():
                divided = name in TABLES and tensor.ndim == 2
                state[f"{name}/{role}"] = (
                    self.team.join_columns(tensor, self.settings.dim) if divided else tensor
                ).cpu()
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for key, whole in state.items():
            name, role = key.split("/")
            mine = whole[:, self.columns] if name in TABLES and whole.ndim == 2 else whole
            mine = mine.to(self.model.context.device, copy=True).contiguous()
            if role == "weight":
                self.weights[name].data = mine
            elif role == "average":
                self.average[name] = mine
            else:
                self.optimiser.state[self.weights[name]][role] = mine
