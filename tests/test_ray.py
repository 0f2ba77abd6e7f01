"""Whole sweeps on a real Ray. Starting one is slow, so each test follows a sweep through several events."""

import ipaddress
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.ray_helpers import (
    PATIENCE,
    ROOT,
    SMALL,
    Driver,
    assert_undisturbed,
    sweep_of,
    two_node_cluster,
    wait_for_checkpoint,
    wait_until,
)

pytestmark = pytest.mark.ray

LONG_ENOUGH = SMALL | {"max_epochs": 30, "validate_every": 10}
TEAM = sweep_of({"name": "clsrec", "workers": 2, "settings": LONG_ENOUGH})


def test_a_killed_train_worker_is_replaced(tmp_path):
    with Driver(tmp_path, TEAM) as driver:
        wait_for_checkpoint(driver.results, "select")
        workers = driver.processes("RayTrainWorker")
        assert len(workers) == 2
        workers[1].kill()
        assert not (driver.results / "runs").exists()
        table, _ = driver.finish()
    assert "clsrec" in table
    assert assert_undisturbed(driver.results, TEAM)[0].hardware["workers"] == 2


@pytest.mark.slow
def test_a_sweep_outlives_ctrl_c_a_killed_driver_and_a_twin(tmp_path):
    sweep = sweep_of({"name": "lightgcn", "settings": SMALL | {"max_epochs": 50, "validate_every": 25}}, "popular")
    with Driver(tmp_path, sweep) as driver:
        wait_for_checkpoint(driver.results, "select")
        os.killpg(driver.process.pid, signal.SIGINT)
        _, log = driver.finish(1)
        assert "Traceback" not in log
        wait_until(lambda: not driver.processes(), "Ray's processes to end")
    with Driver(tmp_path, sweep) as driver:
        wait_for_checkpoint(driver.results, "train")
        driver.process.kill()
        wait_until(lambda: not driver.processes("ImplicitFunc"), "the orphaned trials to end")
    with Driver(tmp_path, sweep) as driver, Driver(tmp_path, sweep) as twin:
        assert driver.finish()[0] == twin.finish()[0]
    assert_undisturbed(driver.results, sweep)

    with Driver(tmp_path, sweep) as driver:
        assert "Ray Tune" not in driver.finish()[1]


def test_a_search_picks_on_validation_and_a_failed_run_spares_the_rest(tmp_path):
    short = SMALL | {"max_epochs": 8, "validate_every": 2, "learning_rate": 1e-7}
    searched = {"name": "bpr", "settings": short, "search": {"learning_rate": [1e-6, 0.05, 1e30]}}
    diverging = {"name": "lightgcn", "settings": SMALL | {"learning_rate": 1e30}}
    with Driver(tmp_path, sweep_of(searched, diverging, "popular", search_trials=12)) as driver:
        table, log = driver.finish(1)
    assert re.search(r"lightgcn.*FAILED: .*finite", log)
    assert "Traceback" not in log
    assert sorted(run.name.split("-")[1] for run in (driver.results / "runs").iterdir()) == ["bpr", "popular"]
    assert "learning_rate=0.05" in table
    (winner,) = driver.results.glob("searches/*/winner.yaml")
    assert yaml.safe_load(winner.read_text())["settings"]["learning_rate"] == 0.05
    assert len(list(winner.parent.glob("*.json"))) == 4


def test_a_submitted_job_survives_the_loss_of_a_node(tmp_path):
    sweep = sweep_of({"name": "clsrec", "settings": LONG_ENOUGH})  # two nodes make two workers the default
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    results, ray = tmp_path / "raycls-results", Path(sys.executable).with_name("ray")
    job = [ray, "job", "submit", "--working-dir", ".", "--", sys.executable, "jobs/sweep.py", tmp_path / "sweep.yaml"]
    with two_node_cluster(tmp_path) as (env, replace_node):
        submitted = subprocess.Popen(job, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True)
        wait_for_checkpoint(results, "select")
        assert not (results / "runs").exists()
        replace_node()
        output, _ = submitted.communicate(timeout=PATIENCE)
    assert submitted.returncode == 0, output
    assert f"1 of 1 runs are in {results}" in output
    assert "NDCG@10" in output
    assert assert_undisturbed(results, sweep)[0].hardware["workers"] == 2


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("strace") and shutil.which("taskset")), reason="needs strace and taskset")
def test_two_workers_fit_one_core_and_use_only_loopback(tmp_path):
    trace = tmp_path / "trace"
    calls = "trace=bind,connect,sendto,sendmmsg"
    before = ["taskset", "-c", "0", "strace", "-f", "--seccomp-bpf", "-s", "0", "-e", calls, "-o", trace]
    # Nothing but raycls's own settings may keep Ray at home.
    inherited = [f"--unset={name}" for name in os.environ if name.startswith(("RAY_", "GLOO_"))]
    sweep = sweep_of({"name": "clsrec", "workers": 2, "settings": SMALL | {"epochs": 2}})
    with Driver(tmp_path, sweep, ["env", *inherited, *before], {"HOME": str(tmp_path)}) as driver:
        driver.finish()
    found = re.findall(r'inet_addr\("(.*?)"\)|inet_pton\(AF_INET6, "(.*?)"', trace.read_text())
    addresses = {ipaddress.ip_address((v4 or v6).removeprefix("::ffff:")) for v4, v6 in found}
    assert addresses
    assert all(address.is_loopback for address in addresses), addresses
    assert "htons(53)" not in trace.read_text()  # a name look-up would leave the machine
