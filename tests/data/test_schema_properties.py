"""What holds for any table."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from tabtide.data.files.reading import read_table
from tabtide.data.files.writing import write_table
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=30)

WORDS = st.sampled_from(["red", "dark blue", "Köln", "a,b", 'say "x"', "two\nlines", "x;y", "東京"])
MOMENTS = st.integers(-(10**9), 4 * 10**9).map(lambda seconds: pd.Timestamp(seconds, unit="s"))
CELLS = [
    ("number", st.floats() | st.none(), "float64"),
    ("number", st.integers(-(10**9), 10**9), "int64"),
    ("number", st.integers(-9, 9) | st.none(), "Int64"),
    ("category", WORDS | st.none(), "str"),
    ("category", WORDS | st.none(), "object"),
    ("category", WORDS | st.none(), "category"),
    ("category", st.integers(0, 3) | st.none(), "float64"),
    ("category", st.booleans(), "bool"),
    ("category", st.booleans() | st.none(), "boolean"),
    ("date", MOMENTS | st.none(), "datetime64[s]"),
]


@st.composite
def cases(draw):
    """A schema, and a batch that may hold what the schema's source did not."""
    sizes = draw(st.integers(2, 8)), draw(st.sampled_from([1, 3, 20]))
    columns = dict(enumerate(draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=5))))
    source, batch = (
        pd.DataFrame(
            {
                f"col {i}": pd.Series(draw(st.lists(cell, min_size=n, max_size=n)), dtype=dtype)
                for i, (_, cell, dtype) in columns.items()
            }
        ).assign(last=np.arange(n) / 2)
        for n in sizes
    )
    return Schema.fit(source, types={f"col {i}": c[0] for i, c in columns.items()}), batch


@seeded
@given(cases())
def test_a_batch_is_encoded_as_each_column_encodes_its_own_cells(case):
    schema, batch = case
    features = [part for column in schema.columns for part in column.encode(batch[column.name])]
    np.testing.assert_equal(Rows.encode(schema, batch).cells, np.column_stack(features))


@seeded
@given(cases())
def test_a_row_does_not_depend_on_its_batch_and_is_finite(case):
    schema, batch = case
    whole = Rows.encode(schema, batch).dense
    parts = [Rows.encode(schema, part).dense for part in (batch[:0], batch[:1], batch[1:])]
    np.testing.assert_equal(np.concatenate(parts), whole)
    assert np.abs(whole).max() <= 10.001


@seeded
@given(cases(), st.data())
def test_order_case_and_extra_columns_change_nothing(case, data):
    schema, batch = case
    other = batch[data.draw(st.permutations(batch.columns.tolist()))].assign(extra="x")
    other = other.rename(columns=lambda name: f" {name.upper().replace(' ', '_')}")
    other = other.map(lambda cell: f"{cell.upper()} " if isinstance(cell, str) else cell)
    np.testing.assert_equal(Rows.encode(schema, other).cells, Rows.encode(schema, batch).cells)


@seeded
@given(cases(), st.data())
def test_a_dropped_column_is_a_masked_one(case, data):
    schema, batch = case
    gone = data.draw(st.sampled_from(schema.names))
    dropped, masked = (
        Rows.encode(schema, batch.drop(columns=gone)),
        Rows.encode(schema, batch).without([gone]),
    )
    np.testing.assert_equal((dropped.cells, dropped.absent), (masked.cells, masked.absent))


@seeded
@given(cases())
def test_a_saved_schema_encodes_alike(case):
    schema, batch = case
    saved = Schema.model_validate_json(schema.model_dump_json())
    np.testing.assert_equal(Rows.encode(saved, batch).dense, Rows.encode(schema, batch).dense)


@seeded
@given(case=cases(), suffix=st.sampled_from(["csv", "tsv", "parquet"]))
def test_a_file_is_encoded_as_the_table_it_was_written_from(tmp_path_factory, case, suffix):
    schema, batch = case
    path = tmp_path_factory.getbasetemp() / f"batch.{suffix}"
    write_table(batch, path)
    np.testing.assert_equal(
        Rows.encode(schema, read_table(path)).cells, Rows.encode(schema, batch).cells
    )
