"""The one ranker: exact top-k over the whole catalogue, a block of users at a time. Ties go to the lower item row."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raycls.errors import DivergedError

BLOCK_SCORES = 2**23
"""About how many scores are held at once."""
RUN = 128
"""Neighbouring items that are screened together by their best score."""


def user_blocks(users: np.ndarray, items: int) -> Iterator[np.ndarray]:
    size = int(np.clip(BLOCK_SCORES // items, 64, 1024))
    return (users[start : start + size] for start in range(0, len(users), size))


def top_items(scores: Tensor, seen: sparse.csr_array, k: int) -> tuple[np.ndarray, np.ndarray]:
    """[users, k] item rows and their scores, leaving out `seen`. A short list is padded with item -1 and score -inf.

    Overwrites `scores`. The k best items lie in the k runs with the best maxima, so only those runs are sorted.
    """
    users, items = scores.shape
    scores[tuple(torch.tensor(index, device=scores.device) for index in seen.tocoo().coords)] = -torch.inf
    whole = items // RUN * RUN
    maxima = scores[:, :whole].view(users, -1, RUN).amax(2) if whole else scores[:, :0]
    if whole < items:
        maxima = torch.cat([maxima, scores[:, whole:].amax(1, keepdim=True)], dim=1)
    if not (maxima < torch.inf).all():
        raise DivergedError("The model's scores are not finite. Lower its learning rate.")
    runs = _best_positions(maxima, k).sort().values
    candidates = (runs[:, :, None] * RUN + torch.arange(RUN, device=scores.device)).flatten(1)
    values = scores.gather(1, candidates.clamp(max=items - 1)).masked_fill_(candidates >= items, -torch.inf)
    best = _best_positions(values, k)
    values = values.gather(1, best)
    return candidates.gather(1, best).masked_fill_(values == -torch.inf, -1).cpu().numpy(), values.cpu().numpy()


def _best_positions(values: Tensor, k: int) -> Tensor:
    """`topk` leaves the order of ties open, so each value is packed with its position into one integer."""
    bits = (values.float() + 0.0).view(torch.int32)  # adding 0 turns -0 into 0
    ordered = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    keys = (ordered.long() << 32) - torch.arange(values.shape[1], device=values.device)
    return keys.topk(min(k, values.shape[1])).indices
