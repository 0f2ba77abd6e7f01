"""Progress on standard error: bars on a terminal, and a line for each finished task everywhere."""

import time
from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from raycls.cluster.trials import Watcher
from raycls.training import runtime

PLAIN_INTERVAL = 30
"""Seconds between a task's progress lines in a log."""


class ProgressWatcher(Watcher):
    def __init__(self, titles: Sequence[str]) -> None:
        self.titles = titles
        self.failures: list[str] = []
        self._ended = 0
        self._bars: dict[int, TaskID] = {}
        self._shown_at: dict[int, float] = {}
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        columns = TextColumn("{task.description}", markup=False), BarColumn()
        self._display = Progress(
            *columns,
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )

    def setup(self, **_: object) -> None:
        self._display.start()

    def close(self) -> None:
        if self._console.is_terminal:
            self._display.stop()

    def on_progress(self, index: int, steps: Sequence[runtime.Progress]) -> None:
        if not steps:
            return
        step = steps[-1]
        done = f"{step.epoch}%" if step.phase == "fit" else f"epoch {step.epoch}"
        text = f"{self.titles[index]}: {step.phase}, {done}"
        if index not in self._bars:
            self._bars[index], self._shown_at[index] = self._display.add_task(text), time.monotonic()
        self._display.update(self._bars[index], description=text, completed=step.epoch, total=step.last_epoch)
        if not self._console.is_terminal and time.monotonic() - self._shown_at[index] > PLAIN_INTERVAL:
            self._shown_at[index] = time.monotonic()
            self._console.print(text)

    def on_end(self, index: int, error: str | None) -> None:
        self._ended += 1
        if index in self._bars:
            self._display.remove_task(self._bars.pop(index))
        if error:
            self.failures.append(self.titles[index])
        outcome = f"FAILED: {error}" if error else "done"
        self._console.print(f"[{self._ended}/{len(self.titles)}] {self.titles[index]}: {outcome}")
