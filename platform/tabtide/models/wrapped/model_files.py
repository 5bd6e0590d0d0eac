"""Open the model file that a user names on the command line.

This is the only place where tabtide unpickles. The path always comes from the command that is
being run, and is never stored in a model or state folder.
"""

from pathlib import Path
from typing import Any

from tabtide.errors import TabtideError, require

PICKLE_SUFFIXES = (".joblib", ".pkl", ".pickle")


def read_estimator(path: Path) -> Any:
    """Read a pickle, or a model in the native format of LightGBM, XGBoost or CatBoost."""
    if not path.is_file():
        raise TabtideError(f"There is no model file at {path}.")
    try:
        return _read(path)
    except TabtideError:
        raise
    except Exception as error:  # Each library has errors of its own.
        cause = str(error).partition("\n")[0]
        raise TabtideError(
            f"Cannot open the model in {path} ({type(error).__name__}: {cause}). If it needs "
            "another environment, add its scores to the table there, and wrap it with --scores."
        ) from error


def _read(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix in PICKLE_SUFFIXES:
        import joblib

        return joblib.load(path)
    if suffix == ".txt":
        import lightgbm

        return lightgbm.Booster(model_file=path)
    if suffix in (".json", ".ubj"):
        return require("xgboost", "xgboost").Booster(model_file=path)
    if suffix == ".cbm":
        catboost = require("catboost", "catboost")
        is_classifier = len(catboost.CatBoost().load_model(str(path)).classes_) > 0
        kind = catboost.CatBoostClassifier if is_classifier else catboost.CatBoostRegressor
        return kind().load_model(str(path))
    raise TabtideError(
        f"{path} is not a kind of model file that tabtide opens: .joblib, .pkl or .pickle, "
        "LightGBM's .txt, XGBoost's .json or .ubj, or CatBoost's .cbm. For any other model, add "
        "its scores to the table, and wrap it with --scores."
    )
