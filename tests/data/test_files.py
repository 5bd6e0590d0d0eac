"""The files that people have give the clean table's predictions, or a message."""

import csv
import io
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tabtide
from tabtide import TabtideError
from tabtide.data.files.limits import MAX_COLUMNS

SMALL = {"backbone": "mlp", "width": 8, "epochs": 2}


def make(rows, seed):
    rng = np.random.default_rng(seed)
    balance = np.where(rng.random(rows) < 0.2, np.nan, rng.normal(1500, 4000, rows).round(2))
    return pd.DataFrame(
        {
            "signed up": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.choice(500, rows), "D"),
            "age": rng.integers(18, 90, rows),
            "balance": balance,
            "city": rng.choice(["Zürich", "New York, NY", "Oslo", None], rows).tolist(),
            "member": rng.random(rows) < 0.5,
            "plan": rng.integers(1, 5, rows),
            "y": np.where(rng.normal(1500, 2000, rows) < balance, "stay", "leave"),
        }
    )


SOURCE, TABLE = make(300, 0), make(40, 1).drop(columns="y")
CLEAN = TABLE.to_csv(index=False)


@pytest.fixture(scope="module")
def trained():
    return tabtide.train(SOURCE, "y", categorical=["plan"], **SMALL)


@pytest.fixture(scope="module")
def folder(trained, tmp_path_factory):
    trained.save(folder := tmp_path_factory.mktemp("files") / "model")
    return folder


def saved(folder, content, name="day.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def text(table=TABLE, **options):
    return table.to_csv(index=False, **options)


def with_cell(column, row, cell, table=TABLE):
    table = table.astype({column: object})
    table.loc[row, column] = cell
    return table


def workbook(sheets, **options):
    with pd.ExcelWriter(content := io.BytesIO(), engine="openpyxl") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False, **options)
    return content.getvalue()


def grouped(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


SAME = {
    "clean": CLEAN,
    "headers in capitals": text(TABLE.rename(columns=str.upper)),
    "spaces in headers": text(TABLE.rename(columns=lambda name: f" {name.replace(' ', '_')} ")),
    "values in capitals": text(TABLE.assign(city=" " + TABLE["city"].str.upper() + " ")),
    "another column order": text(TABLE.iloc[:, ::-1]),
    "extra columns": text(TABLE.assign(y="stay", note="1.234", when="01/02/2024")),
    "an index with no name": TABLE.to_csv(),
    "semicolons": text(sep=";"),
    "tabs": text(sep="\t"),
    "bars": text(sep="|"),
    "decimal commas": text(sep=";", decimal=","),
    "quoted decimal commas": text(decimal=","),
    "thousands points": text(sep=";", float_format=grouped),
    "spaces after commas": text(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": text(sep="\t").encode("utf-16"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "empty rows": CLEAN.replace("\n", "\n\n", 3) + ",,,,,\n  \n",
    "many empty rows above": "\n" * 200 + CLEAN,
    "a title": "Customers, by city\nExported 2024-05-01\n\n" + CLEAN,
    "details as wide as the table": "Report,May,2024,by,Sales,v2\n\n" + CLEAN,
    "notes below": CLEAN + "\nSource: our own records\n",
    "a line for Excel": "sep=;\n" + text(sep=";"),
    "a row of groups": "Who,,Money,,,\n" + CLEAN,
    "a rule": CLEAN.replace("\n", "\n---,---,---,---,---,---\n", 1),
    "totals": CLEAN + "Total,2000,60000.5,,,\n",
    "two files joined": text(TABLE[:9]) + "\n" + text(TABLE[9:]),
    "1.0 for a code": text(TABLE.astype({"plan": float})),
    "yes and no": text(TABLE.assign(member=np.where(TABLE["member"], "Yes", "No"))),
    "day first": text(date_format="%d/%m/%Y"),
    "month first": text(date_format="%m/%d/%y"),
    "dates with points": text(date_format="%d.%m.%Y"),
    "names of months": text(date_format="%d %b %Y"),
    "dates as digits": text(date_format="%Y%m%d"),
    **{f"{gap} for empty": text(na_rep=gap) for gap in ("NA", "null", "?", "#N/A", " ")},
}


@pytest.mark.parametrize("kind", SAME)
def test_a_variant_gives_the_predictions_of_the_clean_table(trained, tmp_path, kind):
    found = trained.predict(saved(tmp_path, SAME[kind]))
    pd.testing.assert_frame_equal(found, trained.predict(TABLE))


@pytest.mark.parametrize(
    "kind", ["decimal commas", "a title", "UTF-16", "day first", "NA for empty", "xlsx"]
)
def test_a_variant_trains_the_model_of_the_clean_table(trained, tmp_path, kind):
    content = {
        "decimal commas": text(SOURCE, sep=";", decimal=","),
        "a title": "Customers\n\n" + text(SOURCE),
        "UTF-16": text(SOURCE).encode("utf-16"),
        "day first": text(SOURCE, date_format="%d/%m/%Y"),
        "NA for empty": text(SOURCE, na_rep="NA"),
        "xlsx": workbook({"data": SOURCE}),
    }[kind]
    path = saved(tmp_path, content, "source.xlsx" if kind == "xlsx" else "source.csv")
    model = tabtide.train(path, "y", categorical=["plan"], **SMALL)
    pd.testing.assert_frame_equal(model.predict(TABLE), trained.predict(TABLE))


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.bz2", "t.CSV.xz", "t.csv.zip", "t.parquet"])
def test_compressed_files_and_parquet(trained, tmp_path, name):
    write = TABLE.to_parquet if name.endswith("parquet") else TABLE.to_csv
    write(tmp_path / name, index=False)
    pd.testing.assert_frame_equal(trained.predict(tmp_path / name), trained.predict(TABLE))


def test_zstandard(trained, tmp_path):
    path = saved(tmp_path, pa.compress(CLEAN.encode(), "zstd", asbytes=True), "day.csv.zst")
    pd.testing.assert_frame_equal(trained.predict(path), trained.predict(TABLE))


def test_a_sheet_is_found_behind_notes_and_below_a_gap(trained, tmp_path):
    content = workbook({"notes": pd.DataFrame({"Read me": ["x"]}), "data": TABLE}, startrow=2)
    found = trained.predict(saved(tmp_path, content, "day.xlsx"))
    pd.testing.assert_frame_equal(found, trained.predict(TABLE))


def test_codes_are_not_taken_for_numbers_in_a_file_that_has_no_other(tmp_path):
    source = pd.DataFrame({"release": ["1.1", "1.10", "beta"] * 20, "y": [0, 1, 0] * 20})
    model = tabtide.train(source, "y", **SMALL)
    found = model.predict(saved(tmp_path, "release\n1.1\n1.10\n"))
    pd.testing.assert_frame_equal(found, model.predict(source[:2]))


EARLY = TABLE.assign(**{"signed up": pd.Timestamp("2023-04-03")})
ROUND = TABLE.assign(balance=1234.0)
AMBIGUOUS = {
    "dates=day-first": (EARLY, text(EARLY, date_format="%d/%m/%Y"), "'signed up', row 2"),
    "encoding=cp1252": (TABLE, CLEAN.encode("cp1252"), "'city', row "),
    "decimal=,": (ROUND, text(ROUND, sep=";").replace("1234.0", "1.234"), "'balance', row 2"),
    "decimal=.": (ROUND, text(ROUND).replace("1234.0", '"1,234"'), "'balance', row 2"),
    "sheet=b": (TABLE, workbook({"a": EARLY, "b": TABLE}), "sheets 'a', 'b'"),
}


@pytest.mark.parametrize("option", AMBIGUOUS)
def test_what_is_ambiguous_is_named_and_can_be_settled(cli, trained, folder, tmp_path, option):
    table, content, place = AMBIGUOUS[option]
    path = saved(tmp_path, content, "day.xlsx" if "sheet" in option else "day.csv")
    command = ("predict", folder, path, "--method", "source", "--out", "out.parquet")
    message = cli(*command, fails=True)
    assert path.name in message
    assert place in message
    assert f"--read {option.partition('=')[0]}=" in message
    cli(*command, "--read", option)
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), trained.predict(table))


REFUSED = {
    "text among numbers": (
        "Title\n\n" + text(with_cell("age", 3, "forty")).replace("\n", "\n\n", 1),
        "day.csv, column 'age', row 8: 'forty' is not a number",
    ),
    "text among decimal commas": (
        text(TABLE.assign(balance=["1,5", "tbd"] + ["2,25"] * 38), sep=";"),
        "day.csv, column 'balance', row 3: 'tbd' is not a number",
    ),
    "duplicate headers": (
        "Title\n" + CLEAN.replace("plan", "age"),
        "day.csv, row 2 has 2 duplicate columns named 'age'",
    ),
    "headers that differ in case": (
        CLEAN.replace("age", "AGE").replace("plan", "Age"),
        "day.csv: .*'AGE', 'Age' could stand for 'age'",
    ),
    "a cell too many": (CLEAN + "2024-01-01,1,2,a,b,True,1\n", "day.csv, row 42 has 7 cells"),
    "a cut row": (CLEAN + "2024-01-01,5", "day.csv, row 42 has 2 cells"),
    "an open quote": (CLEAN + '2024-01-01,1,2,"Oslo,True,1\n', "day.csv, row 42: .* quote"),
    "an empty file": ("", "day.csv, the file is empty"),
    "another table": ("a,b\n1,2\n", "day.csv: .*none of the model's columns"),
    "too many columns": ("a," * MAX_COLUMNS + "a\n", "day.csv, .* the limit is 25,000"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_broken_file_is_refused_by_name(trained, tmp_path, kind):
    content, message = REFUSED[kind]
    with pytest.raises(TabtideError, match=message):
        trained.predict(saved(tmp_path, content))


@pytest.mark.parametrize("name", ["day.xlsx", "day.parquet", "day.csv.gz", "day.zip"])
def test_a_damaged_file_is_refused_by_name(tmp_path, name):
    with pytest.raises(TabtideError, match=f"{name} cannot be read"):
        tabtide.read_table(saved(tmp_path, b"junk", name))


@pytest.mark.parametrize("column", ["age", "plan", "signed up"])
@pytest.mark.parametrize("row", [0, 150, 299])
def test_stray_text_is_refused_in_training(tmp_path, column, row):
    path = saved(tmp_path, text(with_cell(column, row, "oops", SOURCE)))
    with pytest.raises(TabtideError, match=f"day.csv, column '{column}', row {row + 2}: 'oops'"):
        tabtide.train(path, "y", **SMALL)


def test_too_many_columns_are_refused_in_training():
    with pytest.raises(TabtideError, match="the limit is 25,000"):
        tabtide.train(np.zeros((2, MAX_COLUMNS + 1)), 0)


def test_the_three_commands_on_a_german_export(cli, tmp_path):
    dialect = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"}
    saved(tmp_path, text(SOURCE.assign(id=range(300), leak=SOURCE["y"]), **dialect), "alt.csv")
    saved(tmp_path, text(make(60, 2).rename(columns=str.upper), **dialect), "neu.csv")
    options = ["--drop", "leak", "--categorical", "plan", "--validation", "signed up"]
    options += ["--backbone", "mlp", "--set", "epochs=1"]
    assert "id-like: 'id'" in cli("train", "alt.csv", "--target", "y", "--out", "model", *options)
    schema = tabtide.load("model").schema
    assert schema.left_out == {"id": "id-like", "leak": "dropped"}
    kinds = {column.name: column.kind for column in schema.columns}
    assert (kinds["balance"], kinds["plan"], kinds["signed up"]) == ("number", "category", "date")
    assert "60 predictions" in cli("predict", "model", "neu.csv", "--out", "out.csv")
    assert "60 labelled rows" in cli("evaluate", "model", "neu.csv", "--method", "source")


IDS = ["00042", "12345678901234567890", "1e5", "1.10", "NA", "-Kx3f", "+4412", " a", "", "7"] * 4


@pytest.mark.parametrize("out", ["out.csv", "out.xlsx", "out.parquet"])
def test_kept_columns_come_through_unchanged(cli, trained, folder, tmp_path, out):
    content = text(TABLE.assign(Id=IDS, zip=["01234", "99501"] * 20), sep=";", decimal=",")
    options = ("--method", "source", "--keep", "id,zip,balance", "--out", out)
    cli("predict", folder, saved(tmp_path, content), *options)
    read = {"csv": pd.read_csv, "xlsx": partial(pd.read_excel, engine="openpyxl")}.get(out[4:])
    found = read(out, dtype=str, na_filter=False) if read else pd.read_parquet(out).fillna("")
    given = pd.read_csv("day.csv", sep=";", dtype=str, na_filter=False)
    for name in ("Id", "zip", "balance"):
        assert found[name].tolist() == given[name].tolist()
    np.testing.assert_allclose(found["p_stay"].astype(float), trained.predict(TABLE)["p_stay"])


def test_long_ids_with_gaps_come_through_from_parquet(cli, folder):
    ids = pd.array([2**62 + 1, None] * 20, dtype="Int64")
    pl.from_pandas(TABLE.assign(id=ids)).write_parquet("day.parquet")
    cli("predict", folder, "day.parquet", "--keep", "id", "--out", "out.xlsx")
    assert openpyxl.load_workbook("out.xlsx").active["A2"].value == str(2**62 + 1)


def test_a_kept_formula_stays_text(cli, folder, tmp_path):
    path = saved(tmp_path, text(TABLE.assign(note=["=1+1", "@SUM(A1)"] * 20)))
    for out in ("out.csv", "out.xlsx"):
        cli("predict", folder, path, "--keep", "note", "--out", out)
    lines = Path("out.csv").read_text().splitlines()
    assert [line.split(",")[0] for line in lines[1:3]] == ["'=1+1", "'@SUM(A1)"]
    cell = openpyxl.load_workbook("out.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


CONVERTERS = {
    "polars": pl.from_pandas,
    "polars categories": lambda t: pl.from_pandas(t).cast({"city": pl.Categorical}),
    "polars dates": lambda t: pl.from_pandas(t).cast({"signed up": pl.Date}),
    "arrow": pa.Table.from_pandas,
    "arrow batch": pa.RecordBatch.from_pandas,
    "nullable": lambda t: t.convert_dtypes(),
    "arrow dtypes": lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
    "records": lambda t: t.to_dict("records"),
    "structured array": lambda t: t.to_records(index=False),
    "matrix": pd.DataFrame.to_numpy,
}


@pytest.mark.parametrize("kind", CONVERTERS)
def test_tables_of_other_libraries(trained, kind):
    found = tabtide.adapt(trained, "source").step(CONVERTERS[kind](TABLE))
    pd.testing.assert_frame_equal(found, trained.predict(TABLE))


@pytest.mark.parametrize("kind", ["polars", "arrow", "arrow dtypes"])
def test_training_on_tables_of_other_libraries(trained, kind):
    model = tabtide.train(CONVERTERS[kind](SOURCE), "y", categorical=["plan"], **SMALL)
    pd.testing.assert_frame_equal(model.predict(TABLE), trained.predict(TABLE))


def test_a_single_record(trained):
    found = trained.predict(TABLE.iloc[0].to_dict())
    pd.testing.assert_frame_equal(found, trained.predict(TABLE[:1]))


def test_a_matrix_is_read_with_or_without_its_target():
    matrix = np.random.default_rng(0).normal(size=(100, 4))
    matrix[:, 0] = matrix[:, 1] > 0
    model = tabtide.train(matrix, 0, drop=[3], **SMALL)
    assert model.schema.names == ["1", "2"]
    pd.testing.assert_frame_equal(model.predict(matrix[:, 1:]), model.predict(matrix))


def test_a_matrix_of_another_width_is_refused(trained):
    with pytest.raises(TabtideError, match="none of the model's columns"):
        trained.predict(np.zeros((2, 5)))


def test_infinite_is_empty_and_huge_is_the_end_of_the_range(trained):
    extreme, ordinary = (
        TABLE.assign(balance=cells * 20) for cells in ([np.inf, 1e308], [np.nan, 1e6])
    )
    pd.testing.assert_frame_equal(trained.predict(extreme), trained.predict(ordinary))


@pytest.mark.parametrize("method", ["auto", "ot3a"])
def test_infinite_and_huge_values_do_not_poison_the_next_batch(trained, method):
    def after(first):
        adapter = tabtide.adapt(trained, method)
        adapter.step(first)
        return adapter.step(TABLE)["p_stay"]

    extreme = with_cell("balance", 0, np.inf, with_cell("age", 1, 1e308))
    np.testing.assert_allclose(after(extreme), after(TABLE), atol=0.05)


def test_the_commands_on_files_without_a_header(cli, tmp_path):
    source = SOURCE[["y", "age", "balance", "city"]]
    saved(tmp_path, text(source, header=False), "source.data")
    saved(tmp_path, text(TABLE[["age", "balance", "city"]], header=False))
    options = ("--backbone", "lightgbm", "--set", "rounds=5")
    assert "300 rows" in cli("train", "source.data", "--target", "0", "--out", "model", *options)
    cli("predict", "model", "day.csv", "--method", "source", "--out", "out.csv")
    named = TABLE[["age", "balance", "city"]].set_axis([1, 2, 3], axis="columns")
    expected = tabtide.load("model").predict(named)["p_stay"]
    np.testing.assert_allclose(pd.read_csv("out.csv")["p_stay"], expected)


def test_the_command_takes_codes_for_missing(cli, tmp_path):
    path = saved(tmp_path, text(SOURCE))
    options = ("--backbone", "lightgbm", "--set", "rounds=1", "--out", "model")
    codes = ("--missing-code", "age=18", "--missing-code", "age=19")
    assert "18 in 'age', 19 in 'age'" in cli("train", path, "--target", "y", *options, *codes)
