"""What a sweep leaves in its folder: the trials, the test of the winner, and its spec."""

from pathlib import Path
from typing import Any

import pandas as pd

from tabtide import storage
from tabtide.data.files.writing import write_table
from tabtide.evaluation.options import as_cell
from tabtide.experiments.plan import Run
from tabtide.experiments.results import describe_runs, method_column, results_table
from tabtide.experiments.spec import Spec
from tabtide.experiments.sweeps.spec import SweepSpec
from tabtide.experiments.sweeps.trial import Trial

TEST = "test.csv"
BEST = "best.yaml"


def trial_table(spec: SweepSpec, trials: list[Trial], streams: list[Run]) -> pd.DataFrame:
    """One row for each trial on each stream."""
    # Rows are named after the spec's entries, since the trials' settings have columns of their own.
    entry_runs = []
    for entry in spec.methods:
        entry_runs += [stream.with_method(entry, spec) for stream in streams]
    described = describe_runs(entry_runs, reserved=spec.space)

    rows = []
    for trial in trials:
        outcomes = trial.outcomes or [{}] * len(streams)
        for position, outcome in enumerate(outcomes):
            row = described[trial.entry * len(streams) + position] | _trial_columns(trial)
            row |= outcome.get("scores", {})
            diverged = "diverged" in outcome
            row["skipped"] = None if diverged else outcome.get("skipped")
            row["error"] = outcome["skipped"] if diverged else outcome.get("error", trial.refusal)
            rows.append(row)
    return results_table(rows)


def _trial_columns(trial: Trial) -> dict[str, Any]:
    spec = trial.spec
    columns: dict[str, Any] = {"trial": trial.number, "status": trial.status}
    for name in spec.space:
        value = trial.settings.get(name)
        columns[method_column(name)] = as_cell(name, value)
    if spec.search == "one_at_a_time":
        _, point = spec.listed[trial.number]
        columns["varied"] = next(reversed(point), None)
    return columns


def write_test(out: Path, winner: Trial, baselines: list[Trial], streams: list[Run]) -> None:
    """Write `test.csv` from trials that hold their outcomes on these streams, and `best.yaml`."""
    spec = winner.spec
    tables = [
        trial_table(spec, [winner], streams).assign(role="winner"),
        trial_table(spec, baselines, streams).assign(role="defaults"),
    ]
    write_table(pd.concat(tables), out / TEST)
    keys = set(Spec.model_fields) - {"provenance"}
    job = spec.model_dump(mode="json", by_alias=True, include=keys, exclude_none=True)
    job["description"] = f"The winner, trial {winner.number}: {spec.metric}, by {spec.select}."
    job["methods"] = [winner.method]
    job["backbones"] = [winner.backbone] if winner.backbone else spec.backbones
    storage.write_yaml(out / BEST, job)


def remove_test(out: Path) -> None:
    """Remove an earlier search's winner, which would be taken for this sweep's."""
    for name in (TEST, BEST):
        (out / name).unlink(missing_ok=True)
