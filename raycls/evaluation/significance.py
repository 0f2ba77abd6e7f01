"""Paired t-tests, and Holm's correction for making many of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan

import numpy as np
from scipy.special import stdtr, stdtrit

LEVEL = 0.05
ROUNDING = 1e-6
"""Per-user metrics may be stored in single precision."""


@dataclass(frozen=True)
class PairedTest:
    """The mean difference, its 95% interval and the two-sided p-value. What cannot be had is NaN."""

    users: int = 0
    difference: float = nan
    low: float = nan
    high: float = nan
    p: float = nan


def paired_test(differences: np.ndarray) -> PairedTest:
    users = len(differences)
    if not users:
        return PairedTest()
    mean = float(differences.mean())
    if users == 1:
        return PairedTest(users, mean)
    if np.ptp(differences) < ROUNDING:
        # Without any spread t is infinite, and two users who each gain a hit would prove a gain. Count signs instead.
        return PairedTest(users, mean, p=1.0 if abs(mean) < ROUNDING else 0.5 ** (users - 1))
    error = float(differences.std(ddof=1)) / users**0.5
    margin = float(stdtrit(users - 1, 1 - LEVEL / 2)) * error
    return PairedTest(users, mean, mean - margin, mean + margin, 2 * float(stdtr(users - 1, -abs(mean) / error)))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted p-values, in the order given. A NaN is a test that was not made, and does not count."""
    adjusted = np.array(p_values, dtype=float)
    order = np.argsort(adjusted)[: np.count_nonzero(~np.isnan(adjusted))]
    adjusted[order] = np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted.tolist()
