from torch import Tensor

from raycls.models.base import FAST_RECIPE, Embeddings, GradientModel


class BPR(GradientModel):
    """Matrix factorisation (Rendle et al., 2009): a score is the dot product of a user's and an item's embedding.

    The `tuned` recipe may train it with the softmax loss, as it does the other models.
    """

    baseline = True
    columns_independent = True
    tuned = FAST_RECIPE | {"l2": 0.03}

    def propagate(self, items: Tensor, batch_edges: Tensor | None = None) -> Embeddings:
        return Embeddings([self.user_table], self.item_table.index_select(0, items))
