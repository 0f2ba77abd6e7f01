"""The exact top k of a dense block of scores, on any device. Ties go to the lower column."""

import torch
from torch import Tensor


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return each row's best columns and their scores, best first. Where scores are -inf the columns mean nothing.

    A NaN counts as the best. The k best columns lie in the k runs with the best maxima, so only those are sorted.
    """
    rows, columns = scores.shape
    run = 128 if columns > 4096 * k else 32
    whole = columns // run * run
    maxima = scores[:, :whole].view(rows, whole // run, run).amax(2)
    if whole < columns:
        maxima = torch.cat([maxima, scores[:, whole:].amax(1, keepdim=True)], dim=1)
    runs = _best_positions(maxima, k).sort().values
    candidates = (runs[:, :, None] * run + torch.arange(run, device=scores.device)).flatten(1)
    values = scores.gather(1, candidates.clamp(max=columns - 1)).masked_fill_(candidates >= columns, -torch.inf)
    best = _best_positions(values, min(k, columns))
    return candidates.gather(1, best), values.gather(1, best)


def _best_positions(values: Tensor, k: int) -> Tensor:
    """`topk` leaves the order of ties open, so each value is packed with its position into one integer."""
    plain = values.float().nan_to_num(torch.inf, torch.inf, -torch.inf).add_(0.0)  # adding 0 turns -0 into 0
    bits = plain.view(torch.int32)
    ordered = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    keys = (ordered.long() << 32) - torch.arange(values.shape[1], device=values.device)
    return keys.topk(min(k, values.shape[1])).indices
