"""What a sweep leaves in its folder: the trials, the test of the winner, and its spec."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tabtide import storage
from tabtide.data.files.writing import write_table
from tabtide.experiments.plan import Run
from tabtide.experiments.results import COLUMNS, LABELS, entry_label, varying_settings
from tabtide.experiments.spec import Spec
from tabtide.experiments.sweeps.search import Search
from tabtide.experiments.sweeps.stage import Stage
from tabtide.experiments.sweeps.trial import Trial
from tabtide.experiments.sweeps.tuner import Tuner

TEST, BEST = "test.csv", "best.yaml"
_OWN_COLUMNS = ("trial", "status", "split", "varied", "skipped", "error", "role")


def write_results(out: Path, search: Search) -> pd.DataFrame:
    """Write `results.csv` and, if there is a winner, `test.csv` and `best.yaml`."""
    tuner, stages = search.tuner, search.journal.stages
    trying, testing = stages[: len(search.trying)], stages[len(search.trying) :]
    results = _table(tuner, search.trials, trying)
    write_table(results, out / "results.csv")
    if not search.tested:
        # What an earlier search left here would be taken for this sweep's.
        for name in (TEST, BEST):
            (out / name).unlink(missing_ok=True)
        return results
    tables = [_table(tuner, ts, testing).assign(role=role) for role, ts in search.tested.items()]
    write_table(pd.concat(tables), out / TEST)
    storage.write_yaml(out / BEST, _job(tuner, search.tested["winner"][0]))
    return results


def column(setting: str) -> str:
    """The column of `results.csv` that holds a setting."""
    return f"method_{setting}" if setting in (*COLUMNS, *_OWN_COLUMNS) else setting


def _table(tuner: Tuner, trials: list[Trial], stages: Sequence[Stage]) -> pd.DataFrame:
    """One row for each trial on each stage."""
    options = {"objective": tuner.objective, "batch_size": tuner.batch_size}
    methods = _told_apart("method", [options | entry for entry in tuner.methods])
    places = _places([stage.evaluator.run for stage in stages])
    rows = []
    for trial in trials:
        about: dict[str, Any] = {"trial": trial.number, "status": trial.status}
        about |= {column(name): trial.settings.get(name) for name in tuner.space}
        if tuner.search == "one_at_a_time":
            about["varied"] = next(reversed(trial.point), None)
        method = methods[tuner.methods.index(trial.entry)]
        refused = {"error": trial.refusal} if trial.refusal else {}
        outcomes = trial.outcomes or [{}] * len(stages)
        for stage, place, outcome in zip(stages, places, outcomes, strict=True):
            rows.append(place | method | about | {"split": stage.origin} | refused | outcome)
    table = pd.DataFrame(rows)
    ordered = dict.fromkeys([*COLUMNS, "trial", "status", *table.columns, "skipped", "error"])
    return table.reindex(columns=list(ordered)).astype({"rows": "Int64"})


def _places(runs: list[Run]) -> list[dict[str, Any]]:
    """The columns that name each stage."""
    places = [{key: vars(r)[key] for key in ("task", "stream", "decrement", "seed")} for r in runs]
    for kind in ("backbone", "imputer"):
        entries = [vars(run)[kind] | {"label": run.labels.get(kind)} for run in runs]
        places = [a | b for a, b in zip(places, _told_apart(kind, entries), strict=True)]
    return places


def _told_apart(kind: str, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each entry's name, its label, and the settings in which those of its name differ."""
    varying, described = varying_settings(entries), []
    for entry in entries:
        name = entry["name"]
        differing = {key: entry[key] for key in varying[name] if key != "label"}
        label = entry.get("label") or entry_label(kind, name, differing)
        own = {column(k) if kind == "method" else f"{kind}_{k}": v for k, v in differing.items()}
        described.append({kind: name, LABELS[kind]: label} | own)
    return described


def _job(tuner: Tuner, winner: Trial) -> dict[str, Any]:
    """The spec with which `run` repeats the winner's test."""
    keys = set(Spec.model_fields) - {"provenance"}
    job = tuner.model_dump(mode="json", by_alias=True, include=keys, exclude_none=True)
    return job | {
        "description": f"The winner, trial {winner.number}: {tuner.metric}, by {tuner.select}.",
        "methods": [winner.method],
        "backbones": [winner.backbone] if winner.backbone else tuner.backbones,
    }
