"""The saved model: it gives the same lists, survives a failed fit, and runs no code."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest

import raycls
from raycls import RayclsError
from raycls.storage import Location
from tests.test_serving import LINKS, PAIRS, _in_scratch_folder, fit_files, frame, ridge, run  # noqa: F401

SAVED = Path(__file__).parent / "saved_models"
NEWCOMERS = {"interactions": frame([("new", "a0")]), "friends": frame([("new", "u3"), ("newer", "u1")], "friend")}
OWN_SCORER = """
from dataclasses import dataclass
from raycls.models.baselines.popular import Popular
from raycls.models.scorers import Scorer
import torch

@dataclass(frozen=True)
class Reversed(Scorer):
    items: torch.Tensor

    def scores(self, users):
        return -self.items.repeat(len(users), 1)

    def newcomer_scores(self, items, friends):
        return self.scores(range(items.shape[0]))

class Unpopular(Popular):
    def fit(self):
        return Reversed(torch.tensor(super().fit().items))
"""


def all_lists(model, n=10):
    return pd.concat([model.recommend(n=n), model.recommend(["new", "newer", "stranger"], n, **NEWCOMERS)])


def contents(folder="model"):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def edit_manifest(**changes):
    file = Path("model/model.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(("model", "settings"), [("popular", {}), ("social-ridge", {}), ("clsrec", {"epochs": 1})])
def test_a_reloaded_model_gives_the_same_lists(model, settings):
    fitted = raycls.fit(PAIRS, LINKS, model=model, settings=settings)
    fitted.save("model")
    reloaded = raycls.load(Path("model").rename("moved"))
    pd.testing.assert_frame_equal(all_lists(reloaded), all_lists(fitted), check_exact=True)
    assert reloaded.findings == fitted.findings
    assert {Path(name).suffix for name in contents("moved")} == {".json", ".safetensors", ".parquet"}


@pytest.mark.parametrize("name", ["format-1-social-ridge", "format-1-social-rerank", "format-1-bpr"])
def test_format_1_still_opens(name):
    """Users hold such folders. If this fails, mend the loader; never save these again."""
    model, expected = raycls.load(SAVED / name), pd.read_csv(SAVED / name / "lists.csv")
    # By rank and by item apart, since rounding may order near ties differently on another machine.
    for key in ("rank", "item"):
        found = expected[["user", key, "source"]].merge(all_lists(model, n=99), how="left")
        assert found["score"].tolist() == pytest.approx(expected["score"].tolist(), abs=1e-5)


def test_a_new_model_replaces_the_old_one_and_nothing_else():
    fit_files(PAIRS, LINKS, "social-ridge")
    Path("model/notes.txt").write_text("mine")
    fit_files(PAIRS[:50], None, "popular")
    assert raycls.load("model").findings.chosen.model == "popular"
    assert (len(contents()), contents()["notes.txt"]) == (6, b"mine")


def test_a_failed_fit_leaves_the_model_as_it_was():
    fit_files(PAIRS, LINKS, "popular")
    before = contents()
    assert "finite" in fit_files(PAIRS, LINKS, "bpr", "--set", "learning_rate=1e30", fails=True).stderr
    assert contents() == before


def test_the_old_model_is_whole_at_every_step_of_a_save(ridge, monkeypatch):  # noqa: F811
    raycls.fit(PAIRS[:50], model="popular").save("model")
    before, write, seen = contents(), Location.write, []

    def interrupted_at_the_last_step(file, content):
        seen.append(raycls.load("model").findings.chosen.model)
        if file.name == "model.json":
            raise KeyboardInterrupt
        write(file, content)

    monkeypatch.setattr(Location, "write", interrupted_at_the_last_step)
    with pytest.raises(KeyboardInterrupt):
        ridge.save("model")
    assert (set(seen), contents()) == ({"popular"}, before)


@pytest.mark.parametrize("name", ["model", "model/thesis.tex", "model/model.json"])
def test_what_is_not_a_model_is_refused_before_training(name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text('{"format": 1}')
    message = fit_files(fails=True).stderr
    assert "not a raycls model" in message
    assert "Trying" not in message
    assert Path(name).read_text() == '{"format": 1}'


@pytest.mark.parametrize("part", ["scorer", "audience", "users", "items"])
def test_damage_is_noticed_and_a_new_save_mends_it(ridge, part):  # noqa: F811
    ridge.save("model")
    (file,) = Path("model").glob(f"{part}-*")
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert f"damaged: {file.name}" in run("recommend", "model", fails=True).stderr
    ridge.save("model")
    assert raycls.load("model").findings == ridge.findings


@pytest.mark.parametrize(
    ("changes", "message"), [({"format": 2}, "newer raycls"), ({"files": {"users.parquet": "../pairs.csv"}}, "damaged")]
)
def test_a_newer_or_altered_manifest_is_neither_read_nor_replaced(ridge, changes, message):  # noqa: F811
    ridge.save("model")
    edit_manifest(**changes)
    for action in (raycls.load, ridge.save):
        with pytest.raises(RayclsError, match=message):
            action("model")


def test_an_own_scorer_is_imported_only_on_the_users_word(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path("own_scorer.py").write_text(OWN_SCORER)
    fit_files(PAIRS, None, "popular")
    edit_manifest(scorer="own_scorer:Reversed")
    assert "--import" in run("recommend", "model", fails=True).stderr
    assert "own_scorer" not in sys.modules
    lists = run("recommend", "model", "--import", "own_scorer").stdout
    fit_files(PAIRS, None, "own_scorer:Unpopular")
    assert run("recommend", "model").stdout == lists
    assert lists.splitlines()[1].split(",")[3].startswith("-")
