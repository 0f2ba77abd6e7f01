"""Social rerank: its signals against plain sums, and that its ranker learns from hidden pairs alone."""

import numpy as np
import pytest
import torch

from raycls.data.dataset import TrainingData, binary_matrix, friend_matrix
from raycls.evaluation.metrics import evaluate
from raycls.models.rerank import social_rerank
from raycls.models.rerank.shortlist import Evidence, make_shortlists
from raycls.ops.topk import top_items
from tests.tiny import all_scores, awkward_data, fitted, problem

DATA = awkward_data()


def unit(rows):
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)


def test_the_evidence_is_that_of_the_dense_formulas():
    ridge, users = fitted("social-ridge", DATA), np.array([7, 0, 1, 29])
    items = np.random.default_rng(0).integers(40, size=(4, 6))
    held, linked, hat = DATA.interactions.toarray().astype(float), DATA.friends.toarray(), ridge.hat.numpy()
    audience, circle, cosine = held.sum(0), np.maximum(linked.sum(0), 1), unit(held) @ unit(held).T
    vectors, values, _ = np.linalg.svd(unit(held)[:, audience > 1] / audience[audience > 1] ** 0.25)
    basis = vectors[:, :8]
    taste, item_taste = unit(basis * values[:8]), unit(unit(held).T @ basis)
    shared = held * (audience > 1)
    voters = [
        hat,
        linked / np.sqrt(np.outer(circle, circle)) @ hat,
        linked,
        linked * cosine,
        unit(linked) / np.sqrt(circle) @ unit(linked).T,
        cosine**2,
        cosine**3,
        basis @ basis.T,
        np.exp(8 * (taste @ taste.T - 1)),
    ]
    expected = [weights @ held for weights in voters]
    expected.append(shared / np.maximum(shared.sum(1, keepdims=True), 1) @ item_taste @ item_taste.T)

    found = list(Evidence(DATA, ridge).of(users, torch.tensor(items)))
    for block, dense in zip([*found[:9], found[-3]], expected, strict=True):  # of the three ranks, the first
        np.testing.assert_allclose(block, dense[users[:, None], items], atol=1e-4)


def test_only_ridges_best_unseen_items_change_places():
    split = problem().split
    data, users = TrainingData(split.train, problem().friends), np.arange(150)
    before, after = (
        top_items(scorer.scores(users), split.train, 30)[0]
        for scorer in (fitted("social-ridge", data), fitted("social-rerank", data, shortlist=10))
    )
    assert (np.sort(after[:, :10]) == np.sort(before[:, :10])).all()
    assert (after[:, :10] != before[:, :10]).any()
    assert (after[:, 10:] == before[:, 10:]).all()


def test_repeated_singular_values_leave_nothing_to_chance():
    cliques = np.kron(np.eye(20), np.ones((3, 4)))
    data = TrainingData(binary_matrix(*cliques.nonzero(), cliques.shape), friend_matrix(np.array([[0, 9]]), 60))
    assert torch.equal(all_scores("social-rerank", data), all_scores("social-rerank", data))


def test_each_fold_hides_another_tenth_from_the_signals(monkeypatch):
    shown = []

    def spy(data, *arguments):
        shown.append(data.interactions.toarray())
        return make_shortlists(data, *arguments)

    monkeypatch.setattr(social_rerank, "make_shortlists", spy)
    fitted("social-rerank", DATA, folds=10)
    *folds, whole = shown
    assert (whole == DATA.interactions.toarray()).all()
    assert (sum(abs(whole - fold) for fold in folds) <= whole).all()
    assert [(whole - fold).sum() for fold in folds] == [whole.sum() // 10] * 10


def test_the_ranker_finds_a_planted_signal_that_ridge_is_denied():
    """Friends share a community, whose items are a little likelier. Ridge is told to ignore friends."""
    rng, users, items = np.random.default_rng(0), np.arange(600), np.arange(60)
    held = rng.random((600, 60)) < np.where(users[:, None] % 6 == items % 6, 0.25, 0.03)
    is_test = rng.random(held.shape) < 0.3
    train, test = (binary_matrix(*(held & side).nonzero(), held.shape) for side in (~is_test, is_test))
    links = np.argwhere(np.triu(users[:, None] % 6 == users % 6, 1) & (rng.random((600, 600)) < 0.3))
    data = TrainingData(train, friend_matrix(links, 600))
    ridge, reranked = (
        evaluate(fitted(model, data, friend_weight=0), data, test)["recall@10"].mean()
        for model in ("social-ridge", "social-rerank")
    )
    assert reranked > 1.4 * ridge


@pytest.mark.parametrize("pairs", [[(0, 0)], [(0, 0), (1, 1)], [(0, 0), (0, 1), (1, 0), (1, 1)]])
def test_data_with_next_to_nothing_to_learn_from_scores_finitely(pairs):
    data = TrainingData(binary_matrix(*np.array(pairs).T, (2, 2)), friend_matrix(np.array([[0, 1]]), 2))
    assert fitted("social-rerank", data).scores(np.arange(2)).isfinite().all()
