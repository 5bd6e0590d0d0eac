"""What each released format stored still opens. Never write the folders beside this file again."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import tabtide
from tabtide.experiments.spec import Spec, read_spec
from tabtide.report import write_report

HERE = Path(__file__).parent


@pytest.fixture(params=[1])
def stored(request):
    return HERE / str(request.param)


@pytest.mark.parametrize("name", ["model", "auto", "ot3a"])
def test_models_and_adapters_predict_as_they_did(stored, name):
    opened, rows = tabtide.load(stored / name), pd.read_csv(stored / "rows.csv")
    predicted = opened.predict(rows) if name == "model" else opened.step(rows)
    pd.testing.assert_frame_equal(predicted, pd.read_csv(stored / f"{name}.csv"), atol=1e-4)


def test_a_run_folder_gives_its_spec_and_its_report(stored, tmp_path):
    out = shutil.copytree(stored / "run", tmp_path / "run")
    assert Spec.parse(read_spec("jobs", str(out / "spec.yaml"))).tasks == ["iris"]
    accuracy = 100 * pd.read_csv(out / "results.csv")["accuracy"][0]
    assert f"<td>{accuracy:.1f}</td>" in write_report(out).read_text()
