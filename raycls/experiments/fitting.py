"""Choose on validation, measure what friends add on other pairs, and refit on everything."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from raycls.data.dataset import Dataset, TrainingData, friend_matrix, row_counts
from raycls.data.files import Source, read_interactions
from raycls.data.layout import Layout
from raycls.data.splits import Split
from raycls.errors import RayclsError
from raycls.evaluation.metrics import list_metrics
from raycls.experiments.candidates import Search, Trial, validate
from raycls.experiments.records import CUTOFFS
from raycls.experiments.run import Experiment, Problem
from raycls.ops.topk import user_blocks
from raycls.recommender.findings import Findings, Gain
from raycls.recommender.profiles import Audience
from raycls.recommender.recommender import Recommender
from raycls.training.loop import fit
from raycls.training.runtime import Progress, Runtime

log = logging.getLogger(__name__)


def fit_dataset(
    dataset: Dataset,
    model: str | None = None,
    changes: Mapping[str, Any] | None = None,
    split: str | None = None,
    seed: int = 0,
) -> Recommender:
    if changes and model is None:
        raise RayclsError("Settings belong to one model: name it too, as in `raycls fit social-ridge --set ridge=10`.")
    runtime = Runtime(on_epoch=_log_progress)
    whole = Problem.of(dataset, split, seed=seed)
    problem = replace(whole, split=_validating_trained_users(whole.split))
    search = Search(problem, runtime)
    trials = search.run() if model is None else [validate(Experiment.of(problem, model, changes=changes), runtime)]
    social = next((trial for trial in trials if trial.uses_friends and trial.validation is not None), None)
    findings = Findings(
        dataset=dataset.name,
        data_hash=dataset.hash,
        split=problem.split.name,
        seed=seed,
        candidates=[trial.candidate for trial in trials],
        failures=search.failures,
        chosen=trials[0].candidate,
        social=social.candidate if social else None,
    )

    def fitted(trial: Trial, data: TrainingData) -> Recommender:
        scorer = fit(trial.experiment.kind, trial.experiment.settings, data, trial.epochs, seed, runtime).scorer
        # Through its arrays, the scorer moves to the CPU and is the very one that a reload gives.
        return Recommender(scorer.from_arrays(scorer.arrays()), Audience.of(dataset, data), findings)

    if social:  # on the test pairs, since validation picked this trial and so flatters it
        log.info("Measuring what friends add to %s", social.experiment.model)
        graphs = (whole.friends, friend_matrix(dataset.links[:0], len(dataset.users)))
        tests = (
            _tested(fitted(social, TrainingData(whole.split.train, graph)), dataset, whole.split) for graph in graphs
        )
        findings.friends_added = Gain.by_group(*tests)
    log.info("Fitting %s on all the data", findings.chosen)
    return fitted(trials[0], dataset.everything())


def with_low_ratings(model: Recommender, interactions: Source, layout: Layout) -> Recommender:
    """Training drops what was rated below the minimum, but those items were seen, and must not come back in a list."""
    if layout.min_rating is None:
        return model
    pairs = read_interactions(interactions, layout.model_copy(update={"min_rating": None}))
    return replace(model, audience=replace(model.audience.having_seen(pairs), min_rating=layout.min_rating))


def _validating_trained_users(split: Split) -> Split:
    """Users without items are served from their friends whichever model wins, so they get no say in the choice."""
    validation = sparse.diags_array((row_counts(split.fit) > 0).astype(np.float32)).tocsr() @ split.validation
    return replace(split, validation=validation) if validation.nnz else split


def _tested(model: Recommender, dataset: Dataset, split: Split) -> pd.DataFrame:
    """Scores the lists as they would be served. Raw scores would credit friends with what popular items also give."""
    if dataset.test_pairs is not None:
        model = replace(model, audience=model.audience.including(dataset.test_pairs["user"]))
    users = np.flatnonzero(row_counts(split.test))
    lists = [model.top_rows(block, max(CUTOFFS))[0] for block in user_blocks(users, len(dataset.items))]
    metrics = list_metrics(np.concatenate(lists), split.test[users])
    return pd.DataFrame({"train_items": row_counts(model.audience.liked)[users], **metrics})


def _log_progress(progress: Progress) -> None:
    if progress.look:
        log.info("  epoch %d: NDCG@10 %.4f", progress.epoch, progress.look.validation)
    elif progress.phase == "train" and progress.epoch % 20 == 0:
        log.info("  epoch %d of %d", progress.epoch, progress.last_epoch)
