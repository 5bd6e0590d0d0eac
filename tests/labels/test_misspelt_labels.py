"""A slip in one label does not become a class."""

import pytest

import tabtide
from tables import make_table


@pytest.mark.parametrize(("count", "added"), [(1, []), (5, ["p_yess"])])
def test_a_rare_label_that_is_nearly_a_class_is_skipped(model, caplog, count, added):
    adapter, table = tabtide.adapt(model), make_table(200, seed=1)
    adapter.step(table)
    table.loc[: count - 1, "y"] = "yess"
    adapter.learn(table)
    assert list(adapter.step(table)) == ["prediction", "p_no", "p_yes", *added]
    assert ("'yess', which looks like a slip for 'yes'" in caplog.text) == (not added)


def test_a_deployment_neither_learns_nor_scores_it(model, tmp_path):
    live = tabtide.deploy(model, tmp_path, id="id")
    table = make_table(200, seed=1).reset_index(names="id")
    live.step(table)
    table.loc[0, "y"] = "yess"
    live.learn(table[["id", "y"]])
    assert live.history()["labelled"].tolist() == [199]
    assert "p_yess" not in live.step(table.assign(id=table["id"] + 200))
