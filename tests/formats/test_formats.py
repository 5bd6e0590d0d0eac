"""What each released format stored still opens. Never write the folders beside this file again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tabtide
from tabtide import storage
from tabtide.experiments.spec import Spec, read_spec
from tabtide.report import write_report

HERE = Path(__file__).parent
STORED_METHODS = sorted(path.stem for path in HERE.glob("1/methods/*.safetensors"))


@pytest.fixture(params=range(1, storage.FORMAT + 1))
def stored(request):
    return HERE / str(request.param)


def assert_goes_on(found, expected, stored, method):
    """The same probabilities, except where the method itself has changed since."""
    if stored.name == "1" and method in ("lame", "ods"):
        # Format 1's code measured distances in single precision, which decided a near tie.
        assert ((found - expected).abs() > 1e-4).sum() <= 1
    elif stored.name == "1" and method == "auto":
        assert found.corr(expected) > 0.95
        assert (found - expected).abs().mean() < 0.1
    else:
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_model_predicts_as_it_did(stored):
    predicted = tabtide.load(stored / "model").predict(pd.read_csv(stored / "rows.csv"))
    pd.testing.assert_frame_equal(predicted, pd.read_csv(stored / "model.csv"), atol=1e-4)


@pytest.mark.parametrize("method", ["auto", "ot3a"])
def test_an_adapter_opens_with_what_it_has_seen_and_can_be_saved_again(stored, method, tmp_path):
    opened, rows = tabtide.load(stored / method), pd.read_csv(stored / "rows.csv")
    assert opened.rows_seen > 0
    opened.save(tmp_path)
    predicted = opened.step(rows)
    pd.testing.assert_frame_equal(tabtide.load(tmp_path).step(rows), predicted)
    expected = pd.read_csv(stored / f"{method}.csv")
    assert_goes_on(predicted["p_yes"], expected["p_yes"], stored, method)
    if method == "ot3a":
        assert predicted["prediction"].equals(expected["prediction"])


@pytest.mark.parametrize("method", STORED_METHODS)
def test_the_state_of_every_method_goes_on_as_it_did(stored, method):
    adapter = tabtide.adapt(tabtide.load(stored / "methods/model"), method)
    adapter.restore((stored / f"methods/{method}.safetensors").read_bytes())
    assert adapter.rows_seen == 300
    found = adapter.step(pd.read_csv(stored / "rows.csv"), batch_size=20)["p_yes"]
    expected = pd.read_csv(stored / "methods/p_yes.csv")[method]
    assert_goes_on(found, expected, stored, method)


def test_a_run_folder_gives_its_spec_and_its_report(stored, tmp_path):
    out = shutil.copytree(stored / "run", tmp_path / "run")
    assert Spec.parse(read_spec("jobs", str(out / "spec.yaml"))).tasks == ["iris"]
    accuracy = 100 * pd.read_csv(out / "results.csv")["accuracy"][0]
    assert f"<td>{accuracy:.1f}</td>" in write_report(out).read_text()


@pytest.mark.parametrize("version", range(2, storage.FORMAT + 1))
def test_a_deployment_has_its_history_and_goes_on_as_it_did(version, tmp_path):
    stored = HERE / str(version)
    shutil.copytree(stored / "state", tmp_path, dirs_exist_ok=True)
    live = tabtide.deploy(tabtide.load(stored / "model"), tmp_path)
    assert live.history()[["rows", "labelled"]].to_numpy().tolist() == [[300, 100]]
    rows = pd.read_csv(stored / "rows.csv")
    predicted = live.step(rows.assign(id=rows.index + 1000))
    pd.testing.assert_frame_equal(predicted, pd.read_csv(stored / "state.csv"), atol=1e-4)
