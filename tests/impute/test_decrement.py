import json

import pandas as pd
import pytest

from tables import make_table
from tabtide.data.decrement import Removal
from tabtide.data.tasks import load_task
from tabtide.errors import TabtideError, UnsupportedError
from tabtide.experiments.plan import plan
from tabtide.experiments.run_store import run_folder
from tabtide.experiments.runner import run_spec
from tabtide.experiments.spec import Spec, read_spec
from tabtide.models.backbones.mlp import MLP

NAMES = ["age", "colour", "income", "member", "noise"]


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decrement")
    make_table(1000, (0.5, 0.5)).to_csv(folder / "t.csv", index=False)
    base = {
        "tasks": [{"table": str(folder / "t.csv"), "target": "y"}],
        "backbones": [{"name": "mlp", "width": 16, "epochs": 2}],
        "methods": ["source"],
        "batch_size": 32,
        "models": folder / "models",
    }
    return lambda decrements, **more: Spec.parse(base | {"decrements": decrements} | more)


def runs(spec):
    return plan(spec, load_task(spec.tasks[0], None))


def predictions(out, key):
    return pd.read_parquet(run_folder(out, key) / "predictions.parquet")


@pytest.mark.parametrize("share, count", [(0, 0), (0.04, 1), (0.35, 2), (0.8, 4), (0.99, 4)])
def test_a_degree_is_that_share_of_the_columns_rounded_but_never_none_or_all(share, count):
    assert len(Removal().choose(NAMES, share, seed=0)) == count


def test_subsets_vary_by_draw_and_seed_but_not_by_model(spec, tmp_path):
    backbones = [{"name": "mlp", "width": width, "epochs": 1} for width in (4, 8)]
    given = spec([{"share": 0.4, "draws": 4}], backbones=backbones, seeds=[0, 1])
    table = run_spec(given, tmp_path)
    assert (table.groupby(["seed", "draw"]).absent.agg(["nunique", "size"]) == [1, 2]).all(
        axis=None
    )
    assert (table.groupby("seed").absent.nunique() > 1).all()
    assert (table.groupby("draw").absent.nunique() > 1).any()
    assert set(table.decrement) == {0.4}
    again = Spec.parse(read_spec("jobs", str(tmp_path / "spec.yaml")))
    assert [run.key for run in runs(again)] == table.run.tolist()


def test_a_plain_number_is_the_first_draw_and_nothing_is_drawn_from_zero(spec):
    keys = [run.key for run in runs(spec([{"share": [0, 0.4], "draws": 3}]))]
    assert len(keys) == 4
    assert keys[:2] == [run.key for run in runs(spec([0, 0.4]))]


def test_each_by_name_and_by_importance(spec, tmp_path):
    entries = [{"each": True}, {"columns": ["noise", "age"]}]
    entries += [{"share": 0.4, "order": order} for order in ("least", "most")]
    table = run_spec(spec(entries), tmp_path)
    found = [(row.removal, row.decrement, json.loads(row.absent)) for row in table.itertuples()]
    assert found == [
        *(("each", 0.2, [name]) for name in NAMES),
        ("named", 0.4, ["age", "noise"]),
        ("least", 0.4, ["member", "noise"]),
        ("most", 0.4, ["age", "colour"]),
    ]
    assert table.accuracy.iloc[-1] < table.accuracy.iloc[-2] - 0.1


def test_importance_ignores_the_test_rows(spec):
    given = spec([{"share": 0.2, "order": "most"}])
    task = load_task(given.tasks[0], None)
    test = task.splits["ood_test"]
    task.splits["ood_test"] = pd.concat([test.assign(noise=(test.y == "yes") * 9.0)] * 50)
    assert plan(given, task)[0].removal["columns"] == ["colour"]


def test_columns_go_from_a_point_of_the_stream_on(spec, tmp_path):
    table = run_spec(spec([0, {"columns": "age"}, {"columns": "age", "after": 0.25}]), tmp_path)
    whole, never, late = (predictions(tmp_path, key) for key in table.run)
    pd.testing.assert_frame_equal(late[:50], whole[:50], atol=1e-6)
    pd.testing.assert_frame_equal(late[50:], never[50:], atol=1e-6)
    assert (whole.p_0 - never.p_0).abs().mean() > 0.01


def test_the_shard_size_changes_no_result(spec, tmp_path):
    grid = {"imputers": ["random", "conditional"], "methods": ["source", "auto"]}
    found = []
    for size in (32, 4096):
        out = tmp_path / str(size)
        table = run_spec(spec([{"share": 0.4, "after": 0.4}], shard_size=size, **grid), out)
        found.append(pd.concat(predictions(out, key) for key in table.run))
    pd.testing.assert_frame_equal(*found, check_exact=True)


def test_a_model_that_cannot_be_trained_is_skipped_until_it_can(spec, tmp_path, monkeypatch):
    def check(self, source):
        if self.width == 5:
            raise UnsupportedError("No weights.")

    given = spec([0, 0.4], backbones=[{"name": "mlp", "width": w, "epochs": 1} for w in (5, 4)])
    with monkeypatch.context() as patch:
        patch.setattr(MLP, "check", check)
        assert (
            run_spec(given, tmp_path).skipped.fillna("").tolist() == ["No weights."] * 2 + [""] * 2
        )
    assert run_spec(given, tmp_path).accuracy.notna().all()


@pytest.mark.parametrize(
    "entry, message",
    [
        (1, "less than 1"),
        ({}, "exactly one"),
        ({"share": 0.2, "each": True}, "exactly one"),
        ({"each": True, "order": "most"}, "needs a `share`"),
        ({"share": 0.2, "order": "most", "draws": 2}, "random order"),
        ({"shares": 0.2}, "shares"),
        ({"columns": ["agee"]}, "Did you mean 'age'"),
        ({"columns": NAMES}, "at least one column"),
    ],
)
def test_bad_entries_are_refused(spec, entry, message):
    with pytest.raises(TabtideError, match=message):
        runs(spec([entry]))
