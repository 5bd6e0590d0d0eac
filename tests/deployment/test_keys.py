"""A stream for each key."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import tabtide
from bookings import month


def shops(number):
    rising = month(number, 600, (0.2, 0.8), "rising")
    falling = month(number + 1, 600, (0.97, 0.03), "falling")
    return pd.concat([rising, falling], ignore_index=True).sample(frac=1, random_state=number)


@pytest.mark.parametrize("in_memory", [1, 64])
def test_a_large_key_is_adapted_to_as_if_alone(deploy, linear, monkeypatch, in_memory):
    monkeypatch.setattr("tabtide.deployment.streams.MAX_IN_MEMORY", in_memory)
    live = deploy(by="shop")
    alone = {shop: tabtide.adapt(linear) for shop in ("rising", "falling")}
    for number in (1, 3):
        rows = shops(number)
        out = live.step(rows, 256)
        for shop, own in rows.groupby("shop"):
            assert_frame_equal(out.loc[own.index], alone[shop].step(own, 256))
    assert len(list(live.path.rglob("model.json"))) == 1


def test_a_small_or_new_key_leans_on_the_others(deploy, linear):
    live = deploy(by="shop")
    live.step(pd.concat([month(n, 1000, (0.2, 0.8), f"old{n}") for n in (1, 2)]))
    new = month(3, 12, (0.2, 0.8), "new")
    alone = tabtide.adapt(linear).step(new)
    assert live.step(new)["p_yes"].mean() > alone["p_yes"].mean() + 0.05


def test_a_key_gets_its_own_stream_once_its_rows_add_up(deploy):
    live = deploy(by="shop")
    live.step(month(1, 150))
    assert not live.database.has_stream("a")
    live.step(month(2, 150))
    assert live.database.has_stream("a")


def test_the_history_can_be_had_for_one_key(deploy):
    live = deploy(id="id", by="shop")
    rows = shops(1)
    out = live.step(rows)
    live.learn(rows[["id", "y"]])
    right = (out["prediction"] == rows["y"]).groupby(rows["shop"]).mean()
    for shop in right.index:
        assert live.history(key=shop).loc[0, "accuracy"] == pytest.approx(right[shop])
    with pytest.raises(tabtide.TabtideError, match="Did you mean 'rising'"):
        live.history(key="risng")


def test_a_new_class_of_one_key_gives_every_key_the_same_columns(deploy):
    live = deploy(id="id", by="shop")
    rows = shops(1)
    first = live.step(rows)
    is_new = (rows["shop"] == "rising") & (rows["age"] > 55)
    live.learn(rows.assign(y=rows["y"].mask(is_new, "maybe"))[["id", "y"]])
    out = live.step(pd.concat([rows, shops(3)]))
    assert list(out) == ["prediction", "p_no", "p_yes", "p_maybe"]
    assert_frame_equal(out[:1200], first.assign(p_maybe=0.0))
    assert out.filter(like="p_").sum(axis=1).to_numpy() == pytest.approx(1)
