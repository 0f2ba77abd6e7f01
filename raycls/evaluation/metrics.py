"""Precision, Recall and NDCG for each user."""

import numpy as np
import pandas as pd
from scipy import sparse

from raycls.data.dataset import TrainingData, row_counts
from raycls.experiments.records import CUTOFFS, USER_COLUMNS
from raycls.models.scorers import Scorer
from raycls.ops.memory import releasing_memory
from raycls.ops.process_group import Team
from raycls.ops.topk import top_items, user_blocks

ALONE = Team()


def list_metrics(
    lists: np.ndarray, truth: sparse.csr_array, cutoffs: tuple[int, ...] = CUTOFFS
) -> dict[str, np.ndarray]:
    """Metrics of [users, k] item rows, where -1 is no item, against each user's row of `truth`."""
    users, items = truth.nonzero()
    width = np.int64(truth.shape[1])
    hits = np.isin(np.arange(len(lists))[:, None] * width + lists, users * width + items) & (lists >= 0)
    relevant = row_counts(truth)
    gains = 1 / np.log2(np.arange(max(cutoffs)) + 2)
    metrics = {}
    for k in cutoffs:
        top = hits[:, :k]
        metrics[f"precision@{k}"] = top.sum(axis=1) / k
        metrics[f"recall@{k}"] = top.sum(axis=1) / relevant
        metrics[f"ndcg@{k}"] = (top * gains[: top.shape[1]]).sum(axis=1) / gains.cumsum()[np.minimum(relevant, k) - 1]
    return metrics


def evaluate(scorer: Scorer, data: TrainingData, held_out: sparse.csr_array, team: Team = ALONE) -> pd.DataFrame:
    """A row for each user with a held-out item, ranking all that they lack in `data`. The team divides the users."""
    known, items = data.interactions.shape
    users = np.flatnonzero(row_counts(held_out))
    k = max(CUTOFFS)
    # Whole blocks are dealt out, so a user's scores are computed in the same company whatever the team's size.
    blocks = list(user_blocks(users[users < known], items))
    my_blocks = releasing_memory(blocks[team.share(len(blocks))])
    mine = [top_items(scorer.scores(block), data.interactions[block], k)[0] for block in my_blocks]
    lists = [block for share in team.gather(mine) for block in share]

    # Users whom only the test file names get what they would be served: the popular items.
    popular = np.argsort(-data.interactions.sum(axis=0), kind="stable")[:k]
    lists.append(np.tile(np.pad(popular, (0, k - len(popular)), constant_values=-1), ((users >= known).sum(), 1)))

    def by_user(matrix: sparse.csr_array) -> np.ndarray:
        return np.pad(row_counts(matrix), (0, held_out.shape[0] - matrix.shape[0]))[users]

    counts = {
        "train_items": by_user(data.interactions),
        "test_items": by_user(held_out),
        "friends": by_user(data.friends),
    }
    metrics = list_metrics(np.concatenate(lists), held_out[users])
    return pd.DataFrame({"user_row": users, **counts, **metrics})[list(USER_COLUMNS)]
