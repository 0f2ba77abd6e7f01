import torch
from torch import Tensor, nn

from raycls.models.base import Embeddings, GraphModel, GraphSettings
from raycls.models.recipes import GRAPH_RECIPE, LADDER, SEARCH_SPACE
from raycls.ops.sparse import Operator, normalise


class SocialLGNSettings(GraphSettings):
    unit_rows: bool = False
    """Scale each user's fused row to length 1, instead of the whole matrix, whose rows shrink as users are added."""


class SocialLGN(GraphModel):
    """SocialLGN (Liao et al., 2022), as its authors' code has it. In each layer, with shared weights,

        Z = [tanh(Ŝ U W₁), tanh(R̂ V W₂)] W₃ + b,    U' = Z / ‖Z‖_F,    V' = R̂ᵀ U,

    and the output is the mean of layers 0 to L. `unit_rows` departs from it.
    """

    settings: SocialLGNSettings
    tuned = GRAPH_RECIPE
    ladder = LADDER
    space = SEARCH_SPACE | {"layers": [3, 4]}
    social = True
    baseline = True

    def build(self) -> None:
        super().build()
        dim = self.settings.dim
        self.friends = Operator.of(normalise(self.data.friends), self.context.device)
        self.social_map, self.item_map = nn.Linear(dim, dim, bias=False), nn.Linear(dim, dim, bias=False)
        self.fusion = nn.Linear(2 * dim, dim)

    def propagate(self, items: Tensor, batch_edges: Tensor | None = None) -> Embeddings:
        graph = self.graph(batch_edges)
        from_items, own_rows = graph.from_items(self.item_table, items)
        layers: list[Tensor] = [self.user_table]
        for depth in range(self.settings.layers):
            if depth:
                from_items = graph.through_items(layers[-2])
            both = torch.cat([self.social_map(self.friends @ layers[-1]), self.item_map(from_items)], dim=1)
            fused = self.fusion(2 * (2 * both).sigmoid() - 1)  # tanh, which torch computes far more slowly
            layers.append(fused / fused.norm(dim=1 if self.settings.unit_rows else None, keepdim=True))
        inner = sum(layers[1:-1], layers[0])
        return Embeddings([(inner + layers[-1]) / len(layers)], (own_rows + graph.to_items(inner, items)) / len(layers))
