"""A gradient model with its optimiser and weight average: steps, snapshots and state."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Generator, Tensor

from raycls.data.dataset import TrainingData
from raycls.errors import RayclsError
from raycls.models.base import Batch, GradientModel, GradientSettings
from raycls.models.model import Context
from raycls.models.retrieval import Retriever
from raycls.ops.collectives import all_reduce, join_columns
from raycls.ops.isolation import isolated
from raycls.ops.process_group import ProcessGroup
from raycls.training.batches import Batcher, Penalties

TABLES = ("user_table", "item_table")


class Trainer:
    def __init__(
        self,
        model_class: type[GradientModel],
        data: TrainingData,
        settings: GradientSettings,
        context: Context,
        group: ProcessGroup,
    ) -> None:
        self.settings, self.group = settings, group
        is_divided = model_class.columns_independent and group.size > 1
        self.columns = group.share(settings.dim) if is_divided else slice(None)
        context = replace(context, columns=range(settings.dim)[self.columns] if is_divided else None)
        self.model = model_class(data, settings, context)
        self.batcher = Batcher(self.model, group)
        self.generator = Generator(context.device)
        self.weights = dict(self.model.named_parameters())
        tables = [self.weights[name] for name in TABLES]
        dense = [weight for name, weight in self.weights.items() if name not in TABLES]
        self.replicated = dense if is_divided else tables + dense
        groups = [
            {"params": tables, "lr": settings.learning_rate},
            {"params": dense, "lr": settings.dense_learning_rate},
        ]
        self.optimiser = torch.optim.Adam(groups, fused=True)
        self.average = {
            name: weight.detach().clone() for name, weight in self.weights.items() if settings.average_decay
        }

    def train_epoch(self, epoch: int, steps: np.ndarray, edges: np.ndarray, negatives: np.ndarray) -> dict[str, float]:
        """Train on all workers' samples for this epoch, counted from 1, and return this worker's mean of each term."""
        terms, count = defaultdict(list), 0
        for batch, penalties in self.batcher.batches(epoch, steps, edges, negatives):
            count += 1
            for name, term in self.step(batch, penalties).items():
                terms[name].append(term)
        self.optimiser.zero_grad()  # validation and checkpoints can use the room
        decay = self.settings.average_decay**count
        for name, average in self.average.items():
            average.lerp_(self.weights[name].detach(), (1 - decay) / (1 - decay**epoch))  # unbiased by the start
        return {name: torch.stack(values).mean().item() for name, values in terms.items()}

    def step(self, batch: Batch, penalties: Penalties) -> dict[str, Tensor]:
        """Take one step. Nothing in here reads a value back from the device."""
        context = self.model.context
        own_seed, torch_seed = np.random.SeedSequence([context.seed, batch.epoch, batch.step]).generate_state(2)
        self.optimiser.zero_grad()
        with isolated(int(torch_seed), context.device):
            terms = self.model.loss(batch, self.generator.manual_seed(int(own_seed)))
            if not isinstance(terms, Mapping) or not terms or any(np.ndim(term) for term in terms.values()):
                raise RayclsError("A model's `loss` must return a dict of named scalars, such as {'bpr': term.mean()}.")
            terms = {name: torch.as_tensor(term, dtype=torch.float32) for name, term in terms.items()}
            first, *others = terms.values()
            total = sum(others, first)
            (total / self.group.size if self.group.size > 1 else total).backward()
        all_reduce(self.group, (weight.grad for weight in self.replicated if weight.grad is not None))
        for name, weights in zip(TABLES, penalties, strict=True):
            table = self.weights[name]
            if table.grad is not None:  # the L2 term's gradient, added in place
                table.grad.addcmul_(table.detach(), weights[:, None])
        self.optimiser.step()
        return {name: term.detach() for name, term in terms.items()}

    def snapshot(self) -> tuple[Retriever, dict[str, np.ndarray]]:
        """Return the averaged weights' retriever, and the model's figures by user. Every worker must call this."""
        model, device = self.model, self.model.context.device
        with isolated(model.context.seed, device, gradients=False), self._evaluating():
            users, items = (torch.arange(count, device=device) for count in model.data.interactions.shape)
            embeddings = model.propagate(items)
            *views, item_vectors = map(self._whole, (*embeddings.users, embeddings.items))
            retriever = model.scorer(model.head(views, users).detach().clone(), item_vectors.detach().clone())
            return retriever, {name: values.cpu().numpy() for name, values in model.describe_users().items()}

    def _whole(self, table: Tensor) -> Tensor:
        return join_columns(self.group, table, self.model.divided_width)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        current = {name: self.weights[name].data for name in self.average}
        for name, average in self.average.items():
            self.weights[name].data = average
        self.model.eval()
        try:
            yield
        finally:
            self.model.train()
            for name, data in current.items():
                self.weights[name].data = data

    @torch.no_grad()
    def state(self) -> dict[str, Tensor]:
        """Return whole tensors, so that any number of workers can carry on from them.

        Every worker must call this, and only the first is given the tables.
        """
        state = {f"{name}/buffer": buffer for name, buffer in self.model.named_buffers() if not buffer.is_sparse}
        for name, weight in self.weights.items():
            average = {"average": self.average[name]} if self.average else {}
            for role, tensor in ({"weight": weight.data} | average | self.optimiser.state[weight]).items():
                whole = self._whole(tensor) if name in TABLES and tensor.ndim == 2 else tensor
                if self.group.rank == 0:
                    state[f"{name}/{role}"] = whole
        return {key: tensor.cpu().contiguous() for key, tensor in state.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for key, whole in state.items():
            name, role = key.split("/")
            mine = whole[:, self.columns] if name in TABLES and whole.ndim == 2 else whole
            mine = mine.to(self.model.context.device, copy=True).contiguous()
            if role == "weight":
                self.weights[name].data = mine
            elif role == "buffer":
                self.model.get_buffer(name).data = mine
            elif role == "average":
                self.average[name] = mine
            else:
                self.optimiser.state[self.weights[name]][role] = mine
