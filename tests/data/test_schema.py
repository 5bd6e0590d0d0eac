"""What the schema makes of columns, and of the cells that arrive later."""

import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import pytest

from tabtide import TabtideError
from tabtide.data.files.reading import read_table
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.source import Source
from tabtide.data.target import Target

ROWS = 200
rng = np.random.default_rng(0)
AGES = rng.integers(18, 90, ROWS)
DAYS = pd.date_range("2024-01-01", periods=ROWS)


def fit(cells, name="x", **options):
    return Schema.fit(pd.DataFrame({name: cells, "zz": np.arange(len(cells)) % 2}), **options)


def first_feature(schema, cells):
    return Rows.encode(schema, pd.DataFrame({"x": cells})).cells[:, 0].tolist()


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (AGES, "number"),
        (AGES.astype(str), "number"),
        (pd.array([*AGES, None], dtype="Int64"), "number"),
        ([decimal.Decimal(int(age)) / 10 for age in AGES], "number"),
        (pd.to_timedelta(AGES, "h"), "number"),
        ([f"{age / 10}%" for age in AGES], "number"),
        ([f"${age * 100:,.2f}" for age in AGES], "number"),
        (AGES > 50, "category"),
        (pd.Categorical(AGES), "category"),
        ([f"{age:05}" for age in AGES], "category"),
        (["0", "1", "2", "3+"] * 50, "category"),
        ([*AGES.astype(str), "V57", "V58", "E909"], "category"),
        (["1.2.10", "1.3.11", "2.1.12"] * 50, "category"),
        (["May", "June", "March"] * 50, "category"),
        (["2011-12", "2012-13", "2013-14"] * 50, "category"),
        (["None", "-"] * 50, "category"),
        (DAYS, "date"),
        (DAYS.tz_localize("Asia/Tokyo"), "date"),
        (DAYS.date, "date"),
        (DAYS.strftime("%d/%m/%Y"), "date"),
        (DAYS.strftime("%B %d, %Y"), "date"),
    ],
)
def test_the_kind_is_inferred(cells, kind):
    assert fit(cells).columns[0].kind == kind


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("x", np.arange(ROWS), "id-like"),
        ("x", [f"user-{i}" for i in range(ROWS)], "id-like"),
        ("x", [str(10**18 + 977 * i) for i in range(ROWS)], "id-like"),
        ("customerId", rng.choice(10**6, ROWS), "id-like"),
        ("x", [7] * ROWS, "constant"),
        ("x", [None] * ROWS, "constant"),
        ("x", [[i] for i in range(ROWS)], "nested"),
        ("price", rng.choice(10**6, ROWS, replace=False), None),
        ("id", rng.random(ROWS), None),
        ("id", DAYS, None),
        ("store_id", AGES % 5, None),
    ],
)
def test_useless_columns_are_left_out(name, cells, reason):
    assert fit(cells, name).left_out.get(name) == reason


def test_ids_are_reported(caplog):
    frame = pd.DataFrame({"order": np.arange(ROWS), "age": AGES, "y": AGES > 50})
    Source.fit(frame, frame, "y")
    assert "id-like: 'order'" in caplog.text


def test_columns_can_be_dropped_kept_and_retyped():
    frame = pd.DataFrame(
        {"Id": np.arange(ROWS), "age": AGES, "leak": AGES, "day": AGES % 9 + 20240301}
    )
    types = {"age": "category", "day": "date"}
    schema = Schema.fit(frame, drop=["leak"], keep=["id"], types=types)
    assert {column.name: column.kind for column in schema.columns} == {"Id": "number", **types}
    assert schema.left_out == {"leak": "dropped"}
    with pytest.raises(TabtideError, match="Did you mean 'leak'"):
        Schema.fit(frame, drop=["leek"])
    with pytest.raises(TabtideError, match="Did you mean 'category'"):
        Schema.fit(frame, types={"age": "categorical"})


def test_the_schema_sees_training_rows_alone():
    train = pd.DataFrame({"x": [1.0, 3.0] * 10, "c": ["a", "b"] * 10, "y": [0, 1] * 10})
    source = Source.fit(train, train.assign(x=100.0, c="new"), "y")
    category, number = source.schema.columns
    assert (category.levels, number.mean, number.high) == (["a", "b"], 2, 3)
    assert np.isnan(source.validation.rows.cells[:, 0]).all()


def test_empty_unseen_and_absent_are_three_things():
    schema = Schema.fit(pd.DataFrame({"c": ["a", "a", None], "x": [1, 2, np.nan]}))
    rows = Rows.encode(schema, pd.DataFrame({"c": [None, "new"], "x": [np.nan, 1]}))
    np.testing.assert_equal(rows.cells, [[1, np.nan, 1], [np.nan, 1, 0]])
    assert rows.absent is None
    rows = Rows.encode(schema, pd.DataFrame({"c": ["a"]}))
    np.testing.assert_equal(rows.cells, [[0, np.nan, np.nan]])
    assert rows.absent_columns == ["x"]


@pytest.mark.parametrize(
    ("levels", "arriving", "codes"),
    [
        (["New York", "Oslo"], [" new  york", "OSLO", "Bergen"], [0, 1, np.nan]),
        (["a", "A"], ["A", "a", " A "], [1, 0, 1]),
        (["Zürich", "Bern"], ["Zu\u0308rich"], [0]),
        ([1, 2], ["1.0", 2.0, "2,0", "01"], [0, 1, 1, 0]),
        (["1.1", "1.10"], ["1.10"], [1]),
        ([True, False], ["TRUE", "no", 0, "Y"], [0, 1, 1, 0]),
        (["yes", "no"], [True, "N", "1"], [0, 1, 0]),
        (["NO", "SE"], [0], [np.nan]),
        (["None", None, "a"], ["None", "N/A", np.nan, ""], [0, 1, 1, 1]),
        ([str(10**18), "a"], [str(10**18 + 1), 10**18], [np.nan, 0]),
    ],
)
def test_categories_are_found_in_other_spellings(levels, arriving, codes):
    cells = [level for i, level in enumerate(levels) for _ in range(9 - i)]
    schema = fit(pd.Series(cells, dtype=object), types={"x": "category"})
    np.testing.assert_equal(first_feature(schema, pd.Series(arriving, dtype=object)), codes)


def test_a_recoded_column_is_reported_once(caplog):
    schema = fit(["female", "male"] * 10)
    first_feature(schema, ["other", "male"] * 10)
    assert not caplog.messages
    for _ in range(2):
        first_feature(schema, ["F", "M"] * 10)
    assert caplog.text.count("No cell of column 'x'") == 1


@pytest.mark.parametrize("cells", [AGES, DAYS])
def test_an_emptied_column_is_reported_once(cells, caplog):
    schema = fit(cells)
    first_feature(schema, [None, *cells])
    assert not caplog.messages
    for _ in range(2):
        first_feature(schema, [None] * 20)
    assert caplog.text.count("No cell of column 'x'") == 1


@pytest.mark.parametrize("rows", [1, 50])
def test_a_list_among_categories_is_refused_by_row(rows):
    with pytest.raises(TabtideError, match=rf"column 'x', row {rows}: \['a'\] is not a single"):
        first_feature(fit(["a", "b"] * 10), ["a"] * rows + [["a"]])


def test_binary_keys_are_ids():
    assert fit([rng.bytes(16) for _ in range(ROWS)]).left_out == {"x": "id-like"}


@pytest.mark.parametrize(
    "text",
    ["-1234.5", "-1,234.5", "-1.234,5", "-1 234,5", "(1,234.50)", "−1234.5", "1234.5-", "-$1234.5"],
)
def test_numbers_are_read_in_other_spellings(text):
    np.testing.assert_equal(first_feature(fit(AGES), [text, "n/a"]), [-1234.5, np.nan])


def test_a_percent_sign_is_read_only_if_the_source_has_it():
    assert first_feature(fit([f"{age}%" for age in AGES]), ["12.5 %"]) == [0.125]
    with pytest.raises(TabtideError, match="'12%' is not a number"):
        first_feature(fit(AGES), ["12%"])


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-25T15:04:00",
        "2024-03-25 16:04+01:00",
        "2024/3/25 15:04",
        "25.03.2024 15:04",
        "3/25/24 3:04 PM",
        "25-Mar-24 15:04:00",
        "March 25th, 2024, 3:04pm",
        "Mon, 25 Mar 2024 15:04:00 GMT",
    ],
)
def test_dates_are_read_in_other_spellings(text):
    schema = fit(DAYS)
    rows = Rows.encode(schema, pd.DataFrame({"x": [text, None]}))
    assert rows.decode()["x"].tolist() == [datetime.datetime(2024, 3, 25, 15, 4), pd.NaT]
    assert rows.cells[0, 1:3].tolist() == [3, 0]  # March, and a Monday


@pytest.mark.parametrize(("form", "day"), [("%d/%m/%Y", "2024-04-03"), ("%m/%d/%Y", "2024-03-04")])
def test_a_single_date_is_read_in_the_order_of_the_source(form, day):
    schema = fit(DAYS.strftime(form))
    assert first_feature(schema, ["03/04/2024"]) == first_feature(schema, [day])


@pytest.mark.parametrize(
    "cells",
    [["30/02/2024"], ["25/03/2024", "03/25/2024"], ["soon"], [45000], ["25/03/2024 10:00 EST"]],
)
def test_what_is_no_date_is_refused(cells):
    with pytest.raises(TabtideError, match=r"column 'x', row \d: .* is not a date"):
        first_feature(fit(DAYS), cells)


def test_headers_that_differ_only_in_case_are_told_apart_or_refused():
    schema = Schema.fit(pd.DataFrame({"Age": [1, 2], "age": [3, 4]}))
    assert Rows.encode(schema, pd.DataFrame({"age ": [7], " Age": [5]})).cells.tolist() == [[5, 7]]
    assert Rows.encode(schema, pd.DataFrame({"age": [7]})).absent_columns == ["Age"]
    with pytest.raises(TabtideError, match="ambiguous headers: 'AGE'"):
        Rows.encode(schema, pd.DataFrame({"AGE": [7]}))


@pytest.mark.parametrize("extreme", [np.inf, -np.inf, 1e308, 999_999_999])
def test_an_extreme_value_in_the_source_does_not_flatten_its_column(extreme):
    column = fit([*AGES, extreme]).columns[0]
    assert (column.mean, column.scale) == pytest.approx((AGES.mean(), AGES.std()))


def test_a_category_of_many_levels_stays_narrow():
    cells = np.char.add("z", (np.arange(30_000) % 10_000).astype(str))
    rows = Rows.encode(fit(cells, keep=["x"]), pd.DataFrame({"x": cells[:10_000]}))
    assert len(np.unique(rows.cells[:, 0])) == 10_000
    assert rows.dense.shape == (10_000, 2 + 32)


def test_too_many_categories_are_refused(monkeypatch):
    monkeypatch.setattr("tabtide.data.schema.MAX_LEVELS", 50)
    with pytest.raises(TabtideError, match=r"'x' has \d+ categories; the limit is 50"):
        fit(AGES, types={"x": "category"})


def test_a_schema_that_has_been_used_can_be_sent_to_a_worker():
    schema = fit(["a", "a", "b", "b"])
    assert first_feature(schema, ["A"]) == first_feature(pickle.loads(pickle.dumps(schema)), ["A"])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["b", "a"], ["a", "b"]),
        ([1.0, 0.0], [0, 1]),
        ([0.5, 1.5], [0.5, 1.5]),
        (["None", "Low", "NA", "?", None], ["Low", "None"]),
        (["EU", "NA"], ["EU", "NA"]),
        (["yes", "no"] * 50 + ["YES"], ["no", "yes"]),
        (["a", "A"] * 50, ["A", "a"]),
        (AGES, []),
        ([f"{age},5" for age in AGES], []),
    ],
)
def test_the_classes_of_a_target(labels, classes):
    frame = pd.DataFrame({"x": np.arange(len(labels)) / 3, "y": labels})
    assert Source.fit(frame, frame, "y").target.classes == classes


def test_a_stray_word_does_not_turn_a_quantity_into_classes():
    with pytest.raises(TabtideError, match="column 'y', row 200: 'tbd' is not a number"):
        Target.fit(pd.Series([*AGES.astype(str), "tbd"], name="y"))


@pytest.mark.parametrize("classes", [["no", "yes"], [0, 1], [False, True], [1, "many"]])
def test_classes_are_decoded_in_their_own_types(classes):
    decoded = Target(name="y", classes=classes).decode(np.array([1, 0])).tolist()
    assert [(type(name), name) for name in decoded] == [(type(c), c) for c in classes[::-1]]


@pytest.mark.parametrize(
    "labels",
    [[0, "1", 1, "0", 1], [True, "True", False, "False"], ["0.5", "1.5", "2.5"], ["1", 2, 1, "x"]],
)
def test_cells_that_differ_only_in_type_mean_the_same_as_in_a_file(labels, tmp_path):
    frame = pd.DataFrame({"x": [1, "1", "b"] * 20, "y": (labels * 20)[:60]})
    frame.to_csv(tmp_path / "table.csv", index=False)
    from_file = read_table(tmp_path / "table.csv")
    direct, saved = Source.fit(frame, frame, "y"), Source.fit(from_file, from_file, "y")
    assert list(map(str, direct.target.classes)) == list(map(str, saved.target.classes))
    np.testing.assert_equal(direct.train.labels, saved.train.labels)
    np.testing.assert_equal(direct.train.rows.cells, saved.train.rows.cells)


def test_many_class_codes_are_told_from_a_quantity_with_the_same_values():
    codes = rng.integers(50, size=1000)
    noise = rng.normal(size=(1000, 4))
    for centres, classes in [(rng.normal(size=(50, 4)), 50), (np.arange(50)[:, None] / 10, 0)]:
        frame = pd.DataFrame(centres[codes] + noise).assign(y=codes)
        assert len(Source.fit(frame, frame, "y").target.classes) == classes
        assert not Source.fit(frame, frame, "y", task="regression").target.classes
        named = frame.rename(columns={"y": "product_class"})
        assert len(Source.fit(named, named, "product_class").target.classes) == 50


@pytest.mark.parametrize(("labels", "lowest"), [(AGES - 18, 0), (AGES, 0), (AGES - 50, -99)])
def test_counts_are_never_predicted_below_zero(labels, lowest):
    target = Target.fit(pd.Series(labels, name="y"))
    encoded = target.encode(pd.Series([-99, 5]))
    np.testing.assert_allclose(target.decode(encoded), [lowest, 5])


@pytest.mark.parametrize("text", ["Mar-19", "March 2019", "2019-03", "03/2019", "2019年3月1日"])
def test_a_month_is_a_date(text):
    schema = fit(pd.date_range("2015-01-01", periods=60, freq="MS").strftime("%b-%y"))
    assert schema.columns[0].kind == "date"
    assert first_feature(schema, [text]) == first_feature(schema, ["2019-03-01"])


def test_codes_for_missing_are_found_declared_or_denied(caplog):
    values = rng.normal(5, 1, ROWS).round(2)
    frame = pd.DataFrame({"x": values, "y": values[::-1]})
    frame.loc[:19, "x"] = -999
    frame.loc[20:39, "y"] = -200
    source = Source.fit(frame, frame, "y")
    assert "-200 in 'y', -999 in 'x'" in caplog.text
    assert len(source.train.labels) == ROWS - 20
    assert source.target.quantity.low > 0
    np.testing.assert_equal(source.train.rows.cells[0], [np.nan, 1])
    assert np.isnan(source.target.encode(pd.Series([-200]))).all()
    denied = Source.fit(frame, frame, "y", missing_codes=False)
    assert (denied.train.rows.cells[0, 0], len(denied.train.labels)) == (-999, ROWS)
    declared = Source.fit(frame, frame, "y", missing_codes={"X": [5]})
    np.testing.assert_equal(first_feature(declared.schema, [5, -999]), [np.nan, -999])


def test_numbered_columns_are_found_by_name_and_those_of_a_matrix_by_position():
    schema = Schema.fit(pd.DataFrame(rng.normal(size=(9, 3)), columns=[1, 2, 3]))
    matrix = np.array([[0.0, 1, 2]])
    by_name = Rows.encode(schema, schema.table(pd.DataFrame(matrix)))
    np.testing.assert_equal(by_name.cells, [[1, 2, np.nan]])
    np.testing.assert_equal(Rows.encode(schema, schema.table(matrix)).cells, matrix)


def test_an_error_quotes_only_the_start_of_a_long_cell():
    with pytest.raises(TabtideError, match="is not a number") as error:
        first_feature(fit(AGES), ["x" * 500_000])
    assert len(str(error.value)) < 200
