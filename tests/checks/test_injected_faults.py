"""The spec's key `faults`."""

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from orders import SOURCE, encode, orders
from tabtide.data.faults import Fault
from tabtide.errors import TabtideError, UnsupportedError

TABLE = orders(400, seed=4)


def inject(**settings):
    rows = Fault(**settings).inject(encode(TABLE).bare(), lambda: SOURCE)
    pd.testing.assert_frame_equal(rows[:200].decode(), encode(TABLE[:200]).decode())
    return rows[200:]


def test_the_most_important_number_breaks_halfway():
    late = TABLE[200:]
    np.testing.assert_allclose(
        inject(kind="unit", factor=2, offset=1).decode().weight, 2 * late.weight + 1
    )
    swapped = inject(kind="swap").decode()
    assert (swapped.weight.tolist(), swapped.price.tolist()) == (
        late.price.tolist(),
        late.weight.tolist(),
    )
    assert (inject(kind="stuck", column="price", value=5).decode().price == 5).all()
    assert (inject(kind="code").decode().weight == -999).mean() == pytest.approx(1 / 3, abs=0.1)
    shuffled = inject(kind="noise").decode().weight.tolist()
    assert sorted(shuffled) == sorted(late.weight) and shuffled != late.weight.tolist()


def test_renamed_levels_are_unknown_and_travel_as_written():
    rows = inject(kind="rename")
    assert rows.decode().plan.isna().all()
    assert (pd.crosstab(rows.frame.plan, TABLE.plan[200:]) > 0).sum().tolist() == [1, 1, 1]


def test_a_fault_that_makes_no_sense_is_refused():
    with pytest.raises(ValidationError, match="takes no `factor`"):
        Fault(kind="swap", factor=2)
    with pytest.raises(ValidationError, match="needs a `factor`"):
        Fault(kind="unit")
    with pytest.raises(TabtideError, match="Did you mean 'price'"):
        inject(kind="noise", column="prize")
    with pytest.raises(UnsupportedError, match="needs 1 column of type number"):
        inject(kind="unit", factor=2, column="plan")


def test_a_run_reports_what_a_fault_costs_and_what_a_repair_saves(cli, tmp_path):
    table = orders(3524).assign(part=np.repeat(["old", "new"], [2500, 1024]))
    table.to_csv(tmp_path / "orders.csv", index=False)
    (tmp_path / "spec.yaml").write_text(
        "tasks: [{table: orders.csv, target: y, split: {column: part, deploy: [new]}}]\n"
        "backbones: [{name: mlp, width: 16, epochs: 5}]\n"
        "methods: [source, {name: source, label: repaired, repair: true}]\n"
        "streams: [file]\n"
        "faults: [{kind: unit, factor: 100}]\n"
        "seeds: [0]\n"
    )
    cli("run", "spec.yaml", "--local", "--out", "out")
    errors = pd.read_csv("out/results.csv").set_index(["label", "fault"]).mae
    assert errors["source", "top column x 100"] > 2 * errors["source", "none"]
    assert errors["repaired", "top column x 100"] == pytest.approx(
        errors["source", "none"], rel=0.01
    )
    page = (tmp_path / "out/report.html").read_text()
    assert "What each fault costs" in page and "unit: converted (1)" in page
