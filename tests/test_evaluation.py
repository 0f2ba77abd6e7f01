import numpy as np
import pandas as pd
import pytest
import pytrec_eval
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from raycls.data.dataset import TrainingData, binary_matrix
from raycls.errors import DivergedError
from raycls.evaluation.metrics import evaluate, list_metrics
from raycls.experiments.records import METRICS
from raycls.models.scorers import DotProduct, SameForAll
from raycls.ops import topk as ranking
from raycls.ops.topk import RUN, top_items


def matrix(held):
    return binary_matrix(*np.nonzero(held), np.shape(held))


def friendless(held):
    return TrainingData(matrix(held), sparse.csr_array((len(held), len(held))))


def random_case():
    """Scores [200, 300], and what was seen and held out: from nothing to more than the longest list."""
    rng = np.random.default_rng(0)
    seen = rng.random((200, 300)) < 0.1
    truth = (rng.random((200, 300)) < np.linspace(0, 0.2, 200)[:, None]) & ~seen
    return (rng.random((200, 300)) + 0.3 * truth).astype(np.float32), seen, truth


def scorer_of(scores):
    return DotProduct(torch.tensor(scores), torch.eye(scores.shape[1]))


def test_metrics_agree_with_trec_eval():
    scores, seen, truth = random_case()
    judged = {str(user): {str(item): 1 for item in row.nonzero()[0]} for user, row in enumerate(truth) if row.any()}
    ranked = {user: {str(i): float(scores[int(user), i]) for i in np.flatnonzero(~seen[int(user)])} for user in judged}
    expected = pytrec_eval.RelevanceEvaluator(judged, {"P.10,20", "recall.10,20", "ndcg_cut.10,20"}).evaluate(ranked)

    users = evaluate(scorer_of(scores), friendless(seen), matrix(truth))
    assert users["user_row"].tolist() == list(map(int, judged))
    assert users["train_items"].tolist() == seen.sum(1)[truth.any(1)].tolist()
    for metric in METRICS:
        theirs = metric.replace("precision", "P").replace("ndcg", "ndcg_cut").replace("@", "_")
        np.testing.assert_allclose(users[metric], [expected[user][theirs] for user in judged], atol=1e-12)


def test_the_ideal_list_is_no_longer_than_the_cutoff():
    metrics = list_metrics(np.array([[0, 1, 3]]), matrix([[1, 1, 1, 0]]), cutoffs=(2, 3))
    assert metrics["ndcg@2"] == pytest.approx([1])
    assert metrics["ndcg@3"] == pytest.approx([0.7654], abs=5e-5)
    assert metrics["recall@2"] == pytest.approx([2 / 3])


def test_padding_is_never_a_hit():
    metrics = list_metrics(np.array([[2, -1], [-1, -1]]), matrix([[0, 0, 1], [1, 0, 0]]), cutoffs=(2,))
    assert metrics["precision@2"].tolist() == [0.5, 0]


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    items=st.sampled_from([1, 7, RUN - 1, RUN, RUN + 1, 3 * RUN, 30 * RUN + 5]),
    k=st.integers(1, 25),
    levels=st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), min_size=1, max_size=8),
    seen_share=st.sampled_from([0, 0.3, 0.99, 1]),
    seed=st.integers(0, 1000),
)
def test_the_ranker_is_a_stable_sort(items, k, levels, seen_share, seed):
    rng = np.random.default_rng(seed)
    choices = np.array([0.0, -0.0, *levels], np.float32)
    scores = rng.choice(choices, (3, items), p=rng.dirichlet(np.full(len(choices), 0.2)))  # some are rare
    seen = rng.random((3, items)) < seen_share
    lists, values = top_items(torch.tensor(scores), matrix(seen), k)
    for user in range(3):
        order = np.argsort(-scores[user], kind="stable")
        best = order[~seen[user, order]][:k]
        assert lists[user].tolist() == [*best, *[-1] * (k - len(best))]
        assert values[user, : len(best)].tolist() == scores[user, best].tolist()


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("item", [3, RUN + 3])
def test_scores_that_are_not_finite_are_refused(bad, item):
    scores = torch.zeros(1, RUN + 9)
    scores[0, item] = bad
    with pytest.raises(DivergedError, match="not finite"):
        top_items(scores, sparse.csr_array(scores.shape), 5)


def test_the_block_size_changes_nothing(monkeypatch):
    scores, seen, truth = random_case()
    arguments = scorer_of(scores.round(1)), friendless(seen), matrix(truth)
    whole = evaluate(*arguments)
    monkeypatch.setattr(ranking, "BLOCK_SCORES", 1)
    assert len(list(ranking.user_blocks(np.arange(200), 300))) > 2
    pd.testing.assert_frame_equal(evaluate(*arguments), whole, check_exact=True)


def test_short_lists_and_strangers_stay_in_the_denominators():
    seen = [[1, 1, 1], [1, 1, 0]]  # the first user has every item
    truth = [[0, 0, 0, 1], [0, 0, 1, 1], [1, 0, 0, 0]]  # the last user and the last item are not in training
    users = evaluate(SameForAll(torch.tensor([3.0, 2, 1])), friendless(seen), matrix(truth))
    assert users["train_items"].tolist() == [3, 2, 0]
    assert users["recall@10"].tolist() == [0, 0.5, 1]
    assert users["precision@10"].tolist() == [0, 0.1, 0.1]
    assert users["ndcg@10"].tolist() == pytest.approx([0, 1 / (1 + 1 / np.log2(3)), 1])
