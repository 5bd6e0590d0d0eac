"""What a deployment answers, and that it learns each row once."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import tabtide
from bookings import linear_model, month
from tabtide import TabtideError


def learnt(live):
    return tabtide.load(live.path, estimator=live.model.backbone.estimator)


@pytest.mark.parametrize("columns", [{}, {"id": "id", "time": "day"}])
def test_it_answers_as_an_adapter_does_however_often_it_is_reopened(deploy, linear, columns):
    adapter = tabtide.adapt(linear)
    deploy(**columns)
    for number in (1, 2, 3):
        rows = month(number).set_axis(range(900, 600, -1))
        assert_frame_equal(deploy().step(rows), adapter.step(rows))
    assert learnt(deploy()).rows_seen == 900


def test_an_appended_and_resorted_file_has_only_its_new_rows_learnt(deploy):
    live, plain = deploy(id="id"), deploy("plain", id="id")
    first = live.step(month(1))
    both = pd.concat([month(1), month(2)], ignore_index=True).sample(frac=1, random_state=0)
    second = live.step(both)

    assert (second.attrs["new"], second.attrs["repeated"]) == (300, 300)
    assert_frame_equal(second.sort_index()[:300], first)
    plain.step(month(1))
    assert_frame_equal(second[both.index >= 300], plain.step(both[both.index >= 300]))
    assert learnt(live).snapshot() == learnt(plain).snapshot()


def test_an_id_that_stands_twice_in_a_table_is_learnt_once(deploy):
    live = deploy(id="id")
    out = live.step(pd.concat([month(1), month(1)[:10]]))
    assert_frame_equal(out[300:], out[:10])
    assert learnt(live).rows_seen == 300


def test_a_known_id_with_other_cells_gets_a_new_answer_and_is_not_learnt(deploy, caplog):
    live = deploy(id="id")
    live.step(month(1))
    before = learnt(live)
    other = month(2).assign(id=month(1)["id"])
    assert_frame_equal(live.step(other), before.predict(other))
    assert "300 rows repeat an id" in caplog.text
    assert learnt(live).snapshot() == before.snapshot()


def test_rows_that_differ_only_in_free_text_are_different_rows(deploy):
    def notes(number):
        rows = month(number)
        return rows.assign(note=rows["y"] + " said " + rows["id"])

    words = make_column_transformer((CountVectorizer(), "note"))
    pipeline = make_pipeline(words, LogisticRegression()).fit(notes(1)[["note"]], notes(1)["y"])
    model = tabtide.wrap(pipeline, validation=(notes(2)[["note"]], notes(2)["y"]))
    live = deploy(model=model)
    assert [live.step(notes(number)).attrs["new"] for number in (3, 4, 3)] == [300, 300, 0]


def test_ids_match_as_numbers_and_as_text(deploy):
    live = deploy(id="id")
    rows = month(1).assign(id=np.arange(300))
    live.step(rows)
    for ids in (rows["id"].astype(float), rows["id"].astype(str), rows["id"].map("{}.0".format)):
        assert live.step(rows.assign(id=ids)).attrs["repeated"] == 300
    assert live.step(rows.set_index("id")).attrs["repeated"] == 300
    assert live.step(rows.assign(id=rows["id"].map("0{}".format))).attrs["new"] == 300


def test_without_ids_a_table_is_learnt_once_and_no_row_is_kept(deploy):
    live = deploy()
    first = live.step(month(1, 5000))
    live.step(month(2, 5000))
    before = learnt(live).snapshot()
    assert_frame_equal(live.step(month(1, 5000)), first)
    assert learnt(live).snapshot() == before
    stored = b"".join(path.read_bytes() for path in live.path.rglob("*") if path.is_file())
    assert not [age for age in month(1, 5000)["age"].to_numpy()[:200] if age.tobytes() in stored]


def test_a_long_table_is_taken_in_pieces_with_the_same_results(deploy, linear, monkeypatch):
    monkeypatch.setattr("tabtide.deployment.table_predictor.PIECE_ROWS", 250)
    rows = month(1, 700)
    live = deploy(id="id")
    assert_frame_equal(live.step(rows, 100), tabtide.adapt(linear).step(rows, 100))
    assert live.history()["rows"].tolist() == [700]


def test_an_empty_table_changes_nothing(deploy):
    live = deploy(id="id", time="day", by="shop")
    assert list(live.step(month(1)[:0])) == ["prediction", "p_no", "p_yes"]
    assert live.history().empty


def test_a_bad_cell_refuses_the_table_or_has_its_row_set_aside(deploy):
    live = deploy(id="id", time="day")
    rows = month(1).astype({"age": object})
    rows.loc[3, "age"], rows.loc[7, "day"], rows.loc[9, "id"] = "old", "soon", None
    with pytest.raises(TabtideError, match="column 'id', row 9"):
        live.step(rows)
    assert live.history().empty

    out = live.step(rows, set_aside=True)
    reasons = out.attrs["set_aside"]
    assert [(r["row"], r["column"]) for r in reasons] == [(3, "age"), (7, "day"), (9, "id")]
    assert "'old' is not a number" in reasons[0]["reason"]
    assert out.loc[[3, 7, 9]].isna().all(axis=None)
    clean = deploy("clean", id="id").step(month(1).drop([3, 7, 9]))
    assert_frame_equal(out.dropna(), clean, check_dtype=False)
    assert live.step(month(1)).attrs["new"] == 3


def test_a_table_that_is_mostly_bad_is_refused_even_so(deploy):
    live = deploy()
    with pytest.raises(TabtideError, match=r"Most of the rows .* 'age'"):
        live.step(month(1).assign(age="old"), set_aside=True)
    assert live.history().empty


def test_settings_are_remembered_and_others_are_refused(deploy):
    deploy(id="bookng")
    deploy(id="id").step(month(1))
    assert deploy(time="day").step(month(1)).attrs["repeated"] == 300
    for other in ({"id": "day"}, {"method": "source"}, {"objective": "accuracy"}):
        with pytest.raises(TabtideError, match="new --state"):
            deploy(**other)
    with pytest.raises(TabtideError, match="another model"):
        deploy(model=linear_model((0.5, 0.5)))


def test_threads_and_separate_connections_take_turns(deploy):
    handles = [deploy(id="id"), deploy()]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: handles[n % 2].step(month(1 + n // 2, 100)), range(12)))
    assert learnt(handles[0]).rows_seen == 600
    assert handles[1].history()["rows"].tolist() == [100] * 6
