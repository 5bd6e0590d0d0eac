"""Copies a sweep's trials to MLflow, through Ray's own callback."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabtide import storage
from tabtide.cluster.environment import environment
from tabtide.errors import TabtideError, require
from tabtide.evaluation.metrics import METRICS
from tabtide.experiments.output_folder import MARK
from tabtide.report.sweep import Sweep

_SETTINGS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}


@dataclass(eq=False)
class _Trial:
    """What the callback reads of a trial. Tune's own trials are packs, and would say little."""

    name: str
    config: dict[str, Any]

    def __str__(self) -> str:
        return self.name


def log_to_mlflow(out: Path, uri: str) -> None:
    """Make an MLflow run of each trial in a sweep's folder that has not been sent there yet."""
    with environment(_SETTINGS):
        refusal = require("mlflow", "mlflow").MlflowException
        try:
            _log(Sweep(out), uri)
        except refusal as error:
            raise TabtideError(f"The results are in {out}, but MLflow failed: {error}") from None


def _log(sweep: Sweep, uri: str) -> None:
    from ray.air.integrations.mlflow import MLflowLoggerCallback  # it imports MLflow

    callback: Any = MLflowLoggerCallback(uri, experiment_name=sweep.spec["title"])
    callback.setup()
    for number, runs in sweep.results.groupby("trial"):
        first = runs.iloc[0]
        config = first[["method", "status", *sweep.settings]].dropna().to_dict()
        scores = runs[list(METRICS)].mean().dropna().to_dict()
        trial = _Trial(f"trial {number}", config | {"select": sweep.spec["select"]})
        key = storage.digest(uri, sweep.spec["title"], str(trial), trial.config, scores)
        if not (sent := sweep.out / MARK / "mlflow" / key).exists():
            callback.log_trial_start(trial)
            callback.log_trial_result(0, trial, scores | {"training_iteration": 1})
            callback.log_trial_end(trial, failed=first["status"] == "failed")
            storage.write_bytes(sent, b"")
