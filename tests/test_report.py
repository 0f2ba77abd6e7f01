import base64
import csv
import io
import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt
from scipy import stats

from raycls.cli import main
from raycls.config import content_hash
from raycls.errors import RayclsError
from raycls.records import METRICS, CurvePoint, Record, Run, save_run
from raycls.report.comparison import compare
from raycls.report.plots import HISTORY_LABELS, benchmark_plots, by_history
from raycls.report.setups import benchmarks
from raycls.report.significance import holm, paired_test
from raycls.report.tables import render
from raycls.storage import Location

USERS = 60
HOSTILE = "=<script>a|b*c*&_d_ [e](f) $\\g{ 5% #\x1b[31m\nh"


def make_run(model, level, seed=0, *, noise=0.02, columns=None, **fields):
    """User n has n training items, and scores `level` give or take the noise. Rows come in no fixed order."""
    fields = {"dataset": "demo", "split": "published", "variant": "", "settings": {}, "friends": "real"} | fields
    setup_hash = content_hash(model, {key: value for key, value in fields.items() if key != "split_hash"})
    rng = np.random.default_rng([int(setup_hash, 16), seed])
    rows = np.arange(USERS)
    users = pd.DataFrame({"user_row": rows, "train_items": rows, "test_items": 2, "friends": 3})
    users = users.assign(**{metric: level + rng.uniform(-noise, noise, USERS) for metric in METRICS} | (columns or {}))
    curve = [CurvePoint(epoch=epoch, loss=1, seconds=1, validation=level * epoch / 20) for epoch in (10, 20)]
    usual = {"recipe": "tuned", "method": 1, "data_hash": "data", "split_hash": "split", "validation": level}
    usual |= {"curve": curve, "epochs": 20, "seconds_per_epoch": 1, "users": {"all": USERS, "cold": 21}}
    usual |= {"counts": {}, "metrics": {}, "versions": {}, "hardware": {}}
    record = Record(name=f"{setup_hash}-{seed}", setup_hash=setup_hash, model=model, seed=seed, **usual | fields)
    return Run(record, users.iloc[rng.permutation(USERS)].reset_index(drop=True))


def seeded(model, level, **fields):
    return [make_run(model, level, seed, **fields) for seed in range(3)]


def threshold_run(behaviour, social, level, **settings):
    settings |= {"behaviour_threshold": behaviour, "social_threshold": social}
    return make_run(
        "clsrec", level, noise=0, settings=settings, variant=" ".join(f"{k}={v}" for k, v in settings.items())
    )


def csv_frame(runs, **options):
    text = io.StringIO(render(runs, "csv", **options))
    return pd.read_csv(text, dtype={"variant": str}).fillna({"variant": ""})


def csv_row(frame, model, group="all", metric="ndcg@10", variant=""):
    (row,) = frame[
        (frame[["model", "group", "metric", "variant"]] == [model, group, metric, variant]).all(axis=1)
    ].itertuples()
    return row


def scores(run):
    return run.users.sort_values("user_row")["ndcg@10"].to_numpy()


class Html(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def markdown_rows(text):
    """The cells of the first row that has each name."""
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")]
    return {name: cells for name, *cells in reversed(rows)}


@pytest.fixture(scope="module")
def runs():
    rewired = seeded("clsrec", 0.3, variant="friends=rewired", friends="rewired")
    return [*seeded("bpr", 0.1), *seeded("lightgcn", 0.3), *seeded("clsrec", 0.302), *rewired]


@pytest.fixture
def stored(tmp_path, runs):
    for run in runs:
        save_run(Location.of(tmp_path), run)
    return tmp_path


def table_command(*arguments):
    return CliRunner().invoke(main, ["table", *map(str, arguments)])


@pytest.mark.parametrize("cold_limit", [0, 5, 20])
def test_mean_and_sd_are_over_seeds_at_any_cold_limit(runs, cold_limit):
    row = csv_row(csv_frame(runs, cold_limit=cold_limit), "bpr", "cold")
    means = [scores(run)[: cold_limit + 1].mean() for run in runs[:3]]
    assert (row.mean, row.sd) == pytest.approx((np.mean(means), np.std(means, ddof=1)))
    assert (row.seeds, row.users) == (3, cold_limit + 1)


def test_one_seed_has_no_sd_and_an_empty_group_no_mean():
    runs = [make_run(model, 0.25, noise=0, columns={"train_items": 50}) for model in ("bpr", "clsrec")]
    rows = list(csv.DictReader(io.StringIO(render(runs, "csv"))))
    assert {(row["group"], row["mean"], row["sd"], row["users"]) for row in rows} == {
        ("all", "0.25", "", "60"),
        ("cold", "", "", "0"),
    }
    assert markdown_rows(render(runs, "md"))["bpr"] == ["1", *["**0.2500**"] * 3, *["n/a"] * 3]


def test_a_copied_run_is_not_another_seed(runs):
    assert render([*runs, runs[0]], "csv") == render(runs[::-1], "csv")


def test_setups_that_share_a_label_are_told_apart_and_never_averaged():
    runs = [make_run("bpr", level, noise=0, settings={"l2": level, "size": 64}) for level in (0.1, 0.3)]
    assert set(csv_frame(runs)[["variant", "mean"]].itertuples(index=False)) == {("(l2=0.1)", 0.1), ("(l2=0.3)", 0.3)}
    alike = [make_run("bpr", 0.1, epochs=epochs) for epochs in (1, 2)]
    assert csv_frame(alike)["variant"].nunique() == 2


def test_each_version_of_the_data_and_each_split_has_its_own_table():
    runs = [make_run("bpr", 0.1), make_run("clsrec", 0.2, data_hash="other"), make_run("clsrec", 0.3, split="random")]
    frame = csv_frame(runs)
    assert len(frame.groupby(["dataset", "split"])) == 3
    assert frame["against"].isna().all()


def test_the_best_baseline_is_chosen_for_each_column_among_default_runs():
    is_cold = np.arange(USERS) <= 20
    runs = [
        make_run("popular", 0.1, noise=0, columns=dict.fromkeys(METRICS, np.where(is_cold, 0.4, 0))),
        make_run("lightgcn", 0.2, noise=0),
        make_run("lightgcn", 0.9, noise=0, variant="recipe=paper"),
        make_run("mine", 0.3, noise=0),
    ]
    rows = markdown_rows(render(runs, "md"))
    assert rows["Best baseline"] == ["", *["lightgcn"] * 3, *["popular"] * 3]
    assert rows["mine gain"] == ["", *["+50.00%"] * 3, *["-25.00%"] * 3]
    assert rows["mine"] == ["1", *["**0.3000↑**"] * 3, *["0.3000↓"] * 3]
    assert list(rows).index("lightgcn recipe=paper") < list(rows).index("mine")  # the rows are in reverse


def assert_matches_scipy(row, ours, theirs):
    expected = stats.ttest_rel(ours, theirs)
    assert (row.ci_low, row.ci_high) == pytest.approx(tuple(expected.confidence_interval()))
    assert (row.p_value, row.paired_users) == pytest.approx((expected.pvalue, len(ours)))


def test_paired_tests_match_scipy_with_seeds_averaged_per_user(runs):
    lightgcn, clsrec, rewired = (np.mean([scores(run) for run in runs[at : at + 3]], axis=0) for at in (3, 6, 9))
    assert_matches_scipy(csv_row(csv_frame(runs), "clsrec"), clsrec, lightgcn)
    row = csv_row(csv_frame(runs, against="clsrec"), "clsrec", "cold", variant="friends=rewired")
    assert_matches_scipy(row, rewired[:21], clsrec[:21])
    assert (row.against, row.improvement) == ("clsrec", pytest.approx(rewired[:21].mean() / clsrec[:21].mean() - 1))


def test_users_are_paired_only_within_a_split():
    theirs = [make_run("bpr", level, seed, split_hash=f"s{seed}") for seed, level in enumerate([0.1, 0.2, 0.9])]
    ours = [make_run("clsrec", level, seed, split_hash=f"s{seed}") for seed, level in enumerate([0.101, 0.201])]
    stranger = make_run("mine", 0.5, 7, split_hash="s7")
    frame = csv_frame([*theirs, *ours, stranger])
    means = [np.mean([scores(run) for run in side[:2]], axis=0) for side in (ours, theirs)]
    assert_matches_scipy(csv_row(frame, "clsrec"), *means)
    assert csv_row(frame, "clsrec").improvement == pytest.approx(means[0].mean() / means[1].mean() - 1)
    assert csv_row(frame, "mine").paired_users == 0
    assert np.isnan(csv_row(frame, "mine").improvement)


def test_holm_on_a_worked_example():
    adjusted = holm([0.01, np.nan, 0.04, 0.03, 0.005])
    assert adjusted == pytest.approx([0.03, np.nan, 0.06, 0.06, 0.02], nan_ok=True)
    assert holm([0.6, 0.7]) == [1, 1]


def test_marks_follow_the_corrected_p_and_variants_leave_the_main_ones_alone(runs):
    frame = csv_frame(runs[:9])
    assert frame["p_holm"].to_list() == pytest.approx(holm(frame["p_value"]), nan_ok=True)
    assert ((frame["p_value"] < 0.05) & (frame["p_holm"] > 0.05)).any()
    assert len(re.findall(r"\d[↑↓]", render(runs[:9]))) == (frame["p_holm"] < 0.05).sum()
    pd.testing.assert_frame_equal(csv_frame(runs).head(len(frame)), frame)


def test_differences_without_spread_prove_no_more_than_their_signs():
    assert paired_test(np.array([0.3 - 0.2, 0.1])).p == stats.binomtest(2, 2).pvalue
    assert paired_test(np.zeros(50)).p == 1
    assert np.isnan(paired_test(np.ones(1)).p)


def test_text_fits_a_terminal_and_marks_the_best(runs):
    variant = seeded("clsrec", 0.9, variant="behaviour_threshold=0.5 social_threshold=1.5")
    text = render([*runs, *seeded("social-ridge", 0.5), *variant])
    assert max(map(len, text.splitlines())) <= 120
    assert "social_threshold=1.5" in text
    assert {line.split()[0] for line in text.splitlines() if "↑*" in line} == {"social-ridge", "clsrec"}
    assert "\x1b" not in text
    assert "\x1b[1m" in render(runs, styled=True)


def test_published_figures_are_labelled_and_shown_only_where_they_apply():
    text = render([make_run("clsrec", 0.523, noise=0, dataset="lastfm")], "md", published=True)
    rows = markdown_rows(text)
    assert rows["clsrec (published)"] == ["", "0.1997", "0.2045", "0.2615", "0.0542", "0.2245", "0.1573"]
    assert rows["clsrec vs paper"][3] == "+100.00%"
    assert "best epoch on the test set" in text
    assert "(published)" not in render([make_run("clsrec", 0.2, dataset="lastfm", split="random")], published=True)
    with pytest.raises(RayclsError, match="cold limit of 20"):
        render([make_run("clsrec", 0.2, dataset="lastfm")], cold_limit=5, published=True)


def test_ciao_is_compared_with_the_paper_only_beside_ciao_published():
    ciao = [make_run(model, 0.05, dataset="ciao") for model in ("bpr", "clsrec")]
    assert "ciao-published, is missing" in render(ciao, "md", published=True)
    both = [*ciao, make_run("clsrec", 0.04, dataset="ciao-published")]
    assert "ciao-published, is shown too, but is missing bpr" in render(both, "md", published=True)
    quoted = csv_frame(both, published=True).query("variant == 'published' and model == 'clsrec' and group == 'all'")
    assert quoted.query("metric == 'ndcg@10'")["mean"].to_list() == [0.0452, 0.0452]


def test_names_stay_text_in_every_format():
    runs = [make_run(HOSTILE, 0.2, dataset=HOSTILE)]
    spelt_out = HOSTILE.replace("\x1b", r"\x1b").replace("\n", r"\n")
    assert spelt_out in render(runs)
    assert set(csv_frame(runs)["model"]) == {"'" + spelt_out}
    assert spelt_out in Html(MarkdownIt().enable("table").render(render(runs, "md"))).texts
    page = Html(render(runs, "html"))
    assert HOSTILE in page.texts
    assert "script" not in page.tags
    assert r"a\textbar{}b{*}c{*}\&\_d\_ {[}e{]}(f) \$\textbackslash{}g\{ 5\% \#" in render(runs, "latex")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(runs, tmp_path):
    body = render([*runs, make_run(HOSTILE, 0.2), make_run("[x", 0.2), make_run("*", 0.2)], "latex")
    document = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}" + body + r"\end{document}"
    (tmp_path / "table.tex").write_text(document)
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "table.tex"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout


def test_history_bins_count_each_user_once():
    runs = [make_run("clsrec", 0.1, seed, columns={"social_weight": np.arange(USERS) + seed}) for seed in (0, 2)]
    summary = by_history(benchmarks(runs)[0].setups[0], "social_weight").rename(index=HISTORY_LABELS.__getitem__)
    assert summary.loc["0", "mean"] == 1
    assert summary.loc["11–20"].to_list() == pytest.approx([16.5, stats.sem(range(10)), 10])


def test_the_heat_map_holds_only_runs_that_differ_in_nothing_but_the_thresholds():
    runs = [threshold_run(0.5, 1, 0.1), threshold_run(0.5, 2, 0.2), threshold_run(1.5, 1, 0.3)]
    plots = benchmark_plots(compare(benchmarks([*runs, threshold_run(1.5, 2, 0.9, layers=1)])[0], 20))
    (heat_map,) = [plot.figure for plot in plots if "by threshold" in plot.caption]
    axes = heat_map.axes[1]
    np.testing.assert_allclose(axes.images[0].get_array().filled(np.nan), [[0.1, 0.2], [0.3, np.nan]])
    assert (axes.get_ylabel(), axes.get_yticklabels()[1].get_text()) == ("behaviour_threshold", "1.5")


def test_the_page_is_self_contained_and_has_every_plot():
    gated = make_run("clsrec", 0.2, columns={"social_weight": 0.4})
    page = Html(render([gated, threshold_run(1, 1, 0.1), threshold_run(1, 2, 0.2)], "html"))
    assert all(link.startswith(("data:", "#")) for link in page.links)
    images = [base64.b64decode(link.partition(",")[2]).decode() for link in page.links if "image/svg" in link]
    for image, label in zip(images, ["Epoch", "Test NDCG@10", "social_threshold", "Social weight"], strict=True):
        assert label in image


def test_a_damaged_run_is_named_and_the_rest_are_shown(stored, runs):
    folders = [stored / "runs" / run.record.name for run in (runs[0], runs[3], runs[6])]
    (folders[0] / "record.json").write_text("{")
    (folders[1] / "users.parquet").write_bytes(b"PAR1")
    (folders[2] / "record.json").write_text(json.dumps({"format": 1}))
    result = table_command(stored.as_uri(), "--format", "csv")
    assert result.exit_code == 0
    assert all(folder.name in result.stderr for folder in folders)
    assert result.stdout == render([run for index, run in enumerate(runs) if index not in (0, 3, 6)], "csv")


def test_the_command_passes_its_options_on_and_saves_the_plot(stored, runs):
    result = table_command(stored, "--cold", 0, "--against", "clsrec", "--plot", stored / "history.png")
    assert result.stdout == render(runs, cold_limit=0, against="clsrec")
    assert (stored / "history.png").read_bytes().startswith(b"\x89PNG")


def test_mistakes_get_one_message(stored):
    for arguments, message in [
        ([stored / "nowhere"], "No readable run"),
        ([stored, "--against", "clsrek"], "Did you mean 'clsrec'"),
        ([stored, "--plot", stored / "history.doc"], "png, svg, pdf"),
        ([stored, "--cold", -1], "--cold"),
    ]:
        result = table_command(*arguments)
        assert (result.exit_code > 0, result.stdout) == (True, "")
        assert message in result.stderr


def test_tables_need_neither_torch_nor_ray(stored):
    script = (
        "import sys; from raycls.cli import main; main(['table', sys.argv[1]], standalone_mode=False);"
        "assert not {'torch', 'ray', 'matplotlib'} & set(sys.modules)"
    )
    assert b"lightgcn" in subprocess.run([sys.executable, "-c", script, stored], capture_output=True, check=True).stdout
