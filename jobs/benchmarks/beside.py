"""Each model's epoch beside that of another checkout, such as the last release, in CPU seconds on one thread.

The two take turns, so that a drift in the machine's speed hits both. The other's settings are used for both.
"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import click

HERE = Path(__file__).parents[2]
FILES = {"interactions": "train", "friends": "friends", "test": "test"}
TIMING = """
import importlib, json, sys, time
from raycls.cli import main
trainer, marks = importlib.import_module("raycls.training.trainer").Trainer, []
train_epoch = trainer.train_epoch
trainer.train_epoch = lambda *arguments: (train_epoch(*arguments), marks.append(time.process_time()))[0]
main(sys.argv[1:], standalone_mode=False)
print(json.dumps([later - earlier for earlier, later in zip(marks, marks[1:])]), file=sys.stderr)
"""


def train(checkout: Path, model: str, data: str, settings: dict[str, Any]) -> tuple[dict[str, Any], list[float]]:
    """Return a run's record, and the CPU seconds from the end of each epoch to the end of the next."""
    changes = [f"--set={key}={json.dumps(value).strip(chr(34))}" for key, value in settings.items()]
    files = [f"--{flag}={Path(data, name).resolve()}.parquet" for flag, name in FILES.items()]
    source = files if Path(data).is_dir() else ["--data", data]
    command = [sys.executable, "-c", TIMING, "train", model, *source, "--json", *changes]
    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True, check=True)
    return json.loads(done.stdout), json.loads(done.stderr.splitlines()[-1])


@click.command(help=__doc__)
@click.argument("other", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.argument("models", nargs=-1, required=True)
@click.option("--data", default="lastfm", help="A name that both know, or a folder from `raycls split`.")
@click.option("--epochs", default=12, show_default=True)
@click.option("--turns", default=2, show_default=True)
def main(other: Path, models: tuple[str, ...], data: str, epochs: int, turns: int) -> None:
    click.echo("| Model | Other, s | This, s | Speed-up | Other's NDCG@10 | This one's |\n" + "|---" * 6 + "|")
    for model in models:
        times: dict[Path, list[float]] = {other: [], HERE: []}
        settings, scores = {"epochs": epochs}, {}
        for checkout in [other, HERE] * turns:
            record, seconds = train(checkout, model, data, settings)
            settings, scores[checkout] = record["settings"], record["metrics"]["all"]["ndcg@10"]
            times[checkout] += seconds
        theirs, ours = map(statistics.median, times.values())
        figures = f"{theirs:.3f} | {ours:.3f} | {theirs / ours:.2f} | {scores[other]:.4f} | {scores[HERE]:.4f}"
        click.echo(f"| `{model}` | {figures} |")


if __name__ == "__main__":
    main()
