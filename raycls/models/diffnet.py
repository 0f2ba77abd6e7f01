import torch
from pydantic import Field
from torch import Tensor, nn

from raycls.models.base import FAST_RECIPE, Embeddings, GraphModel, GraphSettings
from raycls.ops.sparse import Operator, normalise


class DiffNetSettings(GraphSettings):
    layers: int = Field(2, ge=1, le=16)
    """Rounds of diffusion among friends."""


class DiffNet(GraphModel):
    """DiffNet (Wu et al., 2019) without side features. With S and R normalised by row, and H starting as U,

        H' = ReLU([S H, H] W_k),    users = H + R V,    items = V.

    This is the paper's form; its authors' code drops W and the ReLU.
    """

    settings: DiffNetSettings
    tuned = FAST_RECIPE | {"hide_edges": True, "learning_rate": 0.02, "l2": 0.01}
    social = True
    columns_independent = False
    normalisation = (1, 0)

    def build(self) -> None:
        super().build()
        dim = self.settings.dim
        self.friends = Operator.of(normalise(self.data.friends, 1, 0), self.context.device)
        self.diffusion = nn.ModuleList(nn.Linear(2 * dim, dim, bias=False) for _ in range(self.settings.layers))

    def propagate(self, items: Tensor, batch_edges: Tensor | None = None) -> Embeddings:
        from_items, own_rows = self.graph(batch_edges).from_items(self.item_table, items)
        diffused: Tensor = self.user_table
        for layer in self.diffusion:
            diffused = layer(torch.cat([self.friends @ diffused, diffused], dim=1)).relu()
        return Embeddings([diffused + from_items], own_rows)
