"""What `read_table` and `read_pieces` make of files, and what `write_table` writes."""

import errno
import gzip
import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

from tabtide import TabtideError
from tabtide.data.files import delimited, limits
from tabtide.data.files.reading import read_pieces, read_table
from tabtide.data.files.writing import write_pieces, write_table
from tabtide.data.numbers import numbers
from tabtide.storage import parse_yaml

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "brand": rng.choice(["Shell", "Esso", "Aral"], 300).tolist(),
        "price": rng.uniform(1, 2, 300).round(2),
        "litres": rng.integers(0, 60, 300),
    }
)
CLEAN = TABLE.to_csv(index=False)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 500)
    monkeypatch.setattr("tabtide.data.files.data_rows._HELD_BYTES", 500)


def sheet(rows, **cells):
    workbook, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        workbook.active.append(row)
    for place, value in cells.items():
        workbook.active[place] = value
    workbook.save(content)
    return content.getvalue()


def assert_is_the_table(found, expected=TABLE):
    assert found.columns.tolist() == expected.columns.tolist()
    assert found.to_numpy().tolist() == expected.to_numpy().tolist()


WRITERS = {
    "jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "jsonl.gz": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "json": lambda path: TABLE.to_json(path, orient="records"),
    "feather": TABLE.to_feather,
    "dta": lambda path: TABLE.to_stata(path, write_index=False),
    "sav": lambda path: pyreadstat.write_sav(TABLE, str(path)),
    "xpt": lambda path: pyreadstat.write_xport(TABLE, str(path), file_format_version=5),
    "parquet": lambda path: TABLE.to_parquet(path, row_group_size=70),
    "xlsx": lambda path: TABLE.to_excel(path, index=False),
    "csv": lambda path: TABLE.to_csv(path, index=False),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_gives_the_table_whole_and_in_pieces(suffix, tmp_path, small_blocks):
    path = tmp_path / f"table.{suffix}"
    WRITERS[suffix](path)
    assert_is_the_table(read_table(path))
    pieces = list(read_pieces(path, 128))
    assert [len(piece) for piece in pieces] == [128, 128, 44]
    pd.testing.assert_frame_equal(pd.concat(pieces), read_table(path))


def test_a_folder_is_read_in_pieces_with_every_shards_columns(tmp_path):
    for year, rows in [(2, TABLE[:100].drop(columns="litres")), (10, TABLE[100:])]:
        (tmp_path / f"year={year}").mkdir()
        rows.to_parquet(tmp_path / f"year={year}/part.parquet")
    joined = pd.concat(read_pieces(tmp_path, 150))
    pd.testing.assert_frame_equal(joined, read_table(tmp_path))
    assert joined["year"].tolist() == [2] * 100 + [10] * 200


@pytest.mark.parametrize("name", ["table.arff", "table.pdf", "table.pkl"])
def test_another_format_is_refused_in_a_sentence(saved, name):
    content = pickle.dumps(TABLE) if name.endswith("pkl") else "@relation t\n@data\n1,2\n"
    with pytest.raises(TabtideError, match=r"not one that tabtide reads\. It reads CSV"):
        read_table(saved(content, name))


@pytest.mark.parametrize("columns", [["brand", "price", "litres"], ["price", "litres"]])
def test_a_file_without_a_header_keeps_its_first_row(saved, columns):
    table = TABLE[columns].assign(last=-1.5)
    found = read_table(saved(table.to_csv(index=False, header=False).replace(",", ", ")))
    assert_is_the_table(found, table.set_axis(range(table.shape[1]), axis="columns"))


def test_a_file_of_words_without_a_header_keeps_its_first_row(saved):
    assert read_table(saved("red,yes\nblue,no\nred,no\nblue,yes\n")).shape == (4, 2)


@pytest.mark.parametrize("header", ["0,1,2", "country,2019,2020", "place,2020-01-01,2020-01-02"])
def test_numbers_and_dates_can_name_columns(saved, header):
    found = read_table(saved(CLEAN.replace("brand,price,litres", header)))
    assert (found.columns.tolist(), len(found)) == (header.split(","), 300)


def test_a_first_row_that_may_be_either_is_refused_until_the_user_says(saved):
    path = saved("400.5,410,420\n0.1,0.2,0.3\n")
    with pytest.raises(TabtideError, match="--read header=False"):
        read_table(path)
    assert [len(read_table(path, header=header)) for header in (True, False)] == [1, 2]


def test_a_first_row_of_empty_cells_is_a_row(saved):
    assert len(read_table(saved(CLEAN.replace("\n", "\n-,-,-\n", 1)))) == 301


@pytest.mark.parametrize("rows", [3, 300])
def test_a_last_row_named_total_is_left_out_only_if_it_holds_the_sums(saved, small_blocks, rows):
    table = TABLE[:rows]
    content = table.to_csv(index=False)
    assert read_table(saved(content + "Total,1.89,40\n"))["brand"].iloc[-1] == "Total"
    sums = f"Total,{table['price'].sum():.2f},{table['litres'].sum()}\n"
    assert_is_the_table(read_table(saved(content + sums)), table)


@pytest.mark.parametrize("row", [0, 150, 299])
def test_irregular_rows_are_read_wherever_they_fall(saved, small_blocks, row):
    table = TABLE.copy()
    table.loc[row, "brand"] = 'A "long",\n' * 80 + "name"
    lines = CLEAN.splitlines(keepends=True)
    lines[row + 1] = "\n,,\n" + lines[0] + table[row : row + 1].to_csv(index=False, header=False)
    assert_is_the_table(read_table(saved("".join(lines))), table)


@pytest.mark.parametrize("row", range(120, 160, 3))
def test_an_open_quote_in_the_last_column_swallows_no_rows(saved, small_blocks, row):
    lines = CLEAN.splitlines(keepends=True)
    lines[row] = 'Esso,1.5,"5\n'
    with pytest.raises(TabtideError, match=f"row {row + 1}: a cell opens with a quote"):
        read_table(saved("".join(lines)))


def test_an_error_in_a_later_piece_names_the_row_of_the_file(saved, small_blocks):
    content = "Title\n\n" + CLEAN + "\nEsso,oops,3\n"
    *_, last = read_pieces(saved(content), 64)
    with pytest.raises(TabtideError, match="column 'price', row 305: 'oops'"):
        numbers(last["price"])


def test_the_memory_for_pieces_does_not_grow_with_the_file(saved, small_blocks, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 20_000)

    def peak(copies):
        path = saved(CLEAN + TABLE.to_csv(index=False, header=False) * copies)
        before = pa.total_allocated_bytes()
        return max(pa.total_allocated_bytes() - before for _ in read_pieces(path, 2000))

    assert peak(200) < 1.5 * peak(40)


def test_text_in_a_sheet_is_read_by_the_decimal_mark_of_the_other_text(saved):
    rows = [["a", "b", "c"], ["4.809", "13.942,83", 4.809], ["1.200", 7.5, 1.125]]
    found = read_table(saved(sheet(rows), "table.xlsx"))
    assert found.to_numpy().tolist() == [[4809, 13942.83, 4.809], [1200, 7.5, 1.125]]


def test_a_spreadsheets_error_is_an_empty_cell_in_either_format(saved):
    in_text = saved("a,b\n1,#DIV/0!\n2,3\n")
    in_sheet = saved(sheet([["a", "b"], [1, "#DIV/0!"], [2, 3]]), "table.xlsx")
    for path in (in_text, in_sheet):
        np.testing.assert_equal(read_table(path)["b"].to_numpy(), [np.nan, 3])


@pytest.mark.parametrize("row", [0, 1, 200])
def test_trailing_commas_add_no_columns(saved, row):
    lines = CLEAN.splitlines()
    lines[row] += "," * 20_000
    assert_is_the_table(read_table(saved("\n".join(lines))))


@pytest.mark.parametrize("place", ["Z1048576", "XFD1048576"])
def test_a_far_cell_of_a_sheet_is_refused_before_it_takes_memory(saved, place):
    with pytest.raises(TabtideError, match=f"reaches to the cell {place}"):
        read_table(saved(sheet([["a", "b"], [1, 2]], **{place: " "}), "table.xlsx"))


def test_a_file_that_expands_hugely_is_refused(saved, monkeypatch):
    monkeypatch.setattr(limits, "SMALL_FILE_BYTES", 10**5)
    content = b"a,b\n" + b"1,2\n" * 10**6
    workbook = saved(sheet([["a"]]), "table.xlsx")
    with zipfile.ZipFile(workbook, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", b" " * 10**7)
    for path in (saved(gzip.compress(content), "table.csv.gz"), workbook):
        with pytest.raises(TabtideError, match="over 200 times the size of the file"):
            read_table(path)


ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(30)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ALIASES, "too many values"),
        ("&a [*a]", "too many values"),
        ("[" * 5000, "nested too deeply"),
        ("#" * 1_000_001, "too long"),
        ("since: 2024-02-30", "not valid YAML"),
    ],
    ids=["aliases", "a cycle", "depth", "length", "no such date"],
)
def test_yaml_past_its_limits_is_refused(text, message):
    with pytest.raises(TabtideError, match=f"spec.yaml .*{message}"):
        parse_yaml(text, "spec.yaml")


def test_yaml_may_use_aliases():
    assert parse_yaml("a: &a {x: 1}\nb: {<<: *a, y: 2}", "spec")["b"] == {"x": 1, "y": 2}


def test_written_text_stays_in_its_row_and_only_formulas_are_escaped(tmp_path):
    cells = ["a\r=1+1", "+44 20 7946 0000", "+1 (555) 010-9999", "=1+1", "+cmd|x", "-1+A1", "-5"]
    write_table(pd.DataFrame({"=note": cells, "n": 1}), tmp_path / "out.csv")
    found = pd.read_csv(tmp_path / "out.csv")
    assert found["'=note"].tolist() == [*cells[:3], "'=1+1", "'+cmd|x", "'-1+A1", "-5"]


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "parquet", "xlsx"])
def test_pieces_are_written_as_one_table(tmp_path, suffix):
    write_pieces((TABLE[i : i + 128] for i in range(0, 300, 128)), tmp_path / f"out.{suffix}")
    assert_is_the_table(read_table(tmp_path / f"out.{suffix}"))


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.parquet"])
def test_a_full_disk_is_an_error_that_names_the_file(tmp_path, name):
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, usual[1]))
    try:
        with pytest.raises(OSError, match=name) as error:
            write_table(TABLE, tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert error.value.errno == errno.EFBIG
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("out", ["table.csv", "table.csv/model", "m" * 300])
def test_train_finds_a_bad_output_folder_before_it_trains(cli, saved, monkeypatch, out):
    monkeypatch.setattr("tabtide.train", lambda *_, **__: pytest.fail("It began to train."))
    message = cli("train", saved(CLEAN), "--target", "brand", "--out", out, fails=True)
    assert "needs a folder" in message or "too long" in message
    assert [path.name for path in Path().iterdir()] == ["table.csv"]
