"""The part of speed.py that takes every method, backbone and imputer through each interface."""

import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from sklearn.datasets import load_digits, make_classification

import tabtide
from tabtide.cli.console import show
from tabtide.data.tasks import load_task
from tabtide.experiments.executor import LocalExecutor
from tabtide.experiments.model_store import ModelStore
from tabtide.experiments.plan import plan
from tabtide.experiments.runner import run_spec
from tabtide.experiments.spec import Spec
from tabtide.impute import IMPUTERS
from tabtide.methods import METHODS
from tabtide.models import BACKBONES
from timing import race

Names = list[str] | None
SOURCE_ROWS = 4000
ON_REQUEST = {"atllm": "benchmarks/atllm_speed.py times it", "llm": "it fills as `mean` does"}


def tables(name: str) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    """Source rows, target rows and the label. `digits` and `wide` were never used for tuning."""
    if name in ("digits", "wide"):
        frame = made_up(4000, 500, 2) if name == "wide" else load_digits(as_frame=True).frame
        return frame[::2], frame[1::2], frame.columns[-1]
    task = load_task(name)
    codes = dict.fromkeys(task.options.get("types", ()), "category")
    return task.splits["train"].astype(codes), task.splits["ood_test"], task.target


def made_up(rows: int, columns: int, classes: int) -> pd.DataFrame:
    """A table of numbers, with the label `y`."""
    x, y = make_classification(rows, columns, n_informative=12, n_classes=classes, random_state=0)
    return pd.concat([pd.DataFrame(x).add_prefix("x"), pd.Series(y, name="y")], axis=1)


def resampled(frame: pd.DataFrame, rows: int) -> pd.DataFrame:
    """So many rows, drawn at random."""
    return frame.sample(rows, replace=rows > len(frame), random_state=0, ignore_index=True)


def forward(model: tabtide.Model) -> Callable[[torch.Tensor], torch.Tensor]:
    """The reference: a network on a ready tensor."""
    return torch.inference_mode()(model.backbone.network)


def grid(
    table: Names = None, batch: list[int] | None = None, interface: Names = None, only: Names = None
) -> None:
    """Rows a second of every method, backbone and imputer. Each option narrows the grid."""
    interfaces = interface or ["python", "cli", "ray"]
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        timers = {"python": _python, "cli": _cli}
        if "ray" in interfaces:
            from tabtide.cluster.executor import ray_executor

            executor = stack.enter_context(ray_executor(Spec.parse({"tasks": "randhie"}), None))
            timers["ray"] = partial(_ray, executor=executor)
        names = table or ["readmission", "lead", "digits", "wide"]
        for name, size in itertools.product(names, batch or [1, 64, 512, 8192]):
            bench = Bench(home / name, name, size)
            rows = [bench.row(case, [timers[i] for i in interfaces]) for case in _cases(only)]
            show(
                f"{name}, {len(bench.frame):,} rows in batches of {size:,}: rows a second, and "
                f"the share of the MLP's forward pass ({bench.forward_speed:,.0f})",
                ["backbone", "method", "imputer", *interfaces],
                rows,
            )


def _cases(only: Names) -> Iterator[dict[str, str]]:
    usual = {"backbones": "mlp", "methods": "auto", "imputers": "native"}
    for key, registry in {"methods": METHODS, "backbones": BACKBONES, "imputers": IMPUTERS}.items():
        for name in registry:
            if name in only if only else name not in ON_REQUEST:
                yield usual | {key: name, "decrements": 0.4 * (key == "imputers")}


class Bench:
    """One table at one batch size, as files and as a frame."""

    def __init__(self, home: Path, name: str, size: int) -> None:
        source, target, self.label = tables(name)
        self.home, self.size = home, size
        home.mkdir(exist_ok=True)
        self.frame = resampled(target, min(max(64 * size, 256), 32_768))
        source.sample(min(SOURCE_ROWS, len(source)), random_state=0).to_parquet(home / "s.parquet")
        self.frame.to_parquet(home / "t.parquet")
        self.load({"backbones": "mlp", "methods": "source"})
        batches = [torch.from_numpy(b.dense) for b in self.model.encode(self.frame).batches(size)]
        spent = race({"forward": (forward(self.model), lambda: batches)})["forward"]
        self.forward_speed = len(self.frame) / spent

    def load(self, case: dict[str, Any]) -> None:
        """Train or reuse the model of a case."""
        split = {"file": self.home / "t.parquet"}
        entry = {"table": self.home / "s.parquet", "target": self.label, "split": split}
        shared = {"tasks": [entry], "batch_size": self.size, "models": self.home / "models"}
        self.spec = Spec.parse(case | shared)
        task = load_task(self.spec.tasks[0])
        (self.run,) = runs = plan(self.spec, task)
        store = ModelStore(self.home / "models", {task.name: task}, self.home / "checkpoints")
        store.train(runs, LocalExecutor(self.spec), lambda: None)
        self.model = store.load(runs)
        names = self.model.schema.names
        self.absent = names[: round(self.run.decrement * len(names))]

    def row(self, case: dict[str, str], timers: list[Callable[["Bench"], float]]) -> list[str]:
        """A case's speed through each interface, or why it cannot run."""
        names = [case[key] for key in ("backbones", "methods", "imputers")]
        try:
            self.load(case)
            speeds = [timer(self) for timer in timers]
        except tabtide.TabtideError as error:
            return [*names, str(error)[:60]]
        return [*names, *(f"{speed:,.0f} ({speed / self.forward_speed:.3f})" for speed in speeds)]


def _python(bench: Bench) -> float:
    frame, size = bench.frame.drop(columns=[bench.label, *bench.absent]), bench.size
    batches = [frame[start : start + size] for start in range(0, len(frame), size)][:32]
    spent = race({"step": (bench.run.adapter(bench.model).step, lambda: batches)}, 1)["step"]
    return sum(map(len, batches)) / spent


def _cli(bench: Bench) -> float:
    """The whole of `tabtide predict` from CSV to CSV, with its start."""
    run, home = bench.run, bench.home
    bench.frame.drop(columns=bench.absent).to_csv(home / "t.csv", index=False)
    command = [sys.executable, "-m", "tabtide", "predict", home / "models" / run.model_key]
    command += [home / "t.csv", "--out", home / "out.csv", "--force", f"--batch-size={bench.size}"]
    command += ["--method", run.method["name"], "--imputer", run.imputer["name"]]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return len(bench.frame) / (time.perf_counter() - start)


def _ray(bench: Bench, executor: Any) -> float:
    """A whole run in an actor, from reading the table to the scores, without Ray's start."""
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        results = run_spec(bench.spec, Path(out), connect=lambda spec: nullcontext(executor))
        return results["rows"].sum() / (time.perf_counter() - start)
