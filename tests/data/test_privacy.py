"""A saved model or state, made from a table of made-up people, holds none of them."""

import re
import string

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import tabtide
from tabtide.data.privacy import bounds, is_personal
from tabtide.data.schema import Schema

rng = np.random.default_rng(0)


def words(count):
    return ["".join(rng.choice(list(string.ascii_lowercase), 9)).title() for _ in range(count)]


def make_people(count):
    names = [f"{first} {last}" for first, last in zip(words(count), words(count), strict=True)]
    return pd.DataFrame(
        {
            "name": names,
            "email": [name.lower().replace(" ", ".") + "@example.org" for name in names],
            "address": [f"{rng.integers(1, 99)} {word} Road" for word in words(count)],
            "phone": rng.integers(7_000_000_000, 8_000_000_000, count),
            "customer_id": [f"C{key}" for key in rng.choice(10**7, count, replace=False) + 10**7],
            "employer": np.where(rng.random(count) < 0.1, words(count), "Acme"),
        }
    )


def make_orders(people, rows):
    """Orders of repeat customers, of whom some have many. Each `spend` is one row's own."""
    weights = rng.exponential(size=len(people))
    orders = people.sample(rows, replace=True, weights=weights, random_state=0)
    orders = orders.reset_index(drop=True)
    orders["note"] = [f"Rang about {word}" if rng.random() < 0.3 else None for word in words(rows)]
    orders["plan"] = np.where(rng.random(rows) < 0.02, words(rows), rng.choice(["a", "b"], rows))
    orders["spend"] = rng.lognormal(7, 1, rows)
    orders["visits"] = rng.poisson(3, rows)
    return orders.assign(left=np.log(orders["spend"]) + rng.normal(size=rows) > 7)


PEOPLE = make_people(150)
SOURCE, LATER = make_orders(PEOPLE, 1200), make_orders(make_people(100), 600)
IDENTIFYING = ["name", "email", "address", "phone", "customer_id", "note"]


def leaks(folder, table, columns):
    """Return the files and columns in which a person's text or number can be found."""
    found = set()
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        content = path.read_bytes()
        text = b" ".join(re.findall(rb"[\w.@ ]{7,}", content)).decode().lower()
        decimals = np.array(re.findall(rb"\d{2,}\.\d{6,}|\d{10}", content), dtype=float)
        doubles = [np.frombuffer(content[i:][: (len(content) - i) // 8 * 8]) for i in range(8)]
        stored = np.concatenate([decimals, *doubles]) if len(content) >= 8 else decimals
        for name in columns:
            values = table[name].dropna().unique()
            if table[name].dtype.kind in "fi":
                is_found = np.isin(values, stored).any()
            else:
                is_found = any(value.lower() in text for value in values if len(value) > 6)
            if is_found:
                found.add((path.name, name))
    return found


def wrapped():
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["email", "plan", "employer"]),
        (StandardScaler(), ["spend", "phone"]),
    )
    features, labels = SOURCE.drop(columns="left"), SOURCE["left"]
    pipeline = make_pipeline(columns, LogisticRegression()).fit(features[:600], labels[:600])
    return tabtide.wrap(pipeline, validation=(features[600:], labels[600:]))


@pytest.fixture(scope="module", params=["default", "mlp", "wrapped"])
def made(request):
    if request.param == "wrapped":
        return wrapped()
    settings = {"backbone": "mlp", "width": 8, "epochs": 1} if request.param == "mlp" else {}
    return tabtide.train(SOURCE, "left", **settings)


def test_the_search_finds_text_and_numbers(tmp_path):
    (tmp_path / "a").write_bytes(b"x" + SOURCE["spend"][:1].to_numpy().tobytes())
    (tmp_path / "b").write_text(SOURCE[["email", "phone"]][:1].to_json())
    found = leaks(tmp_path, SOURCE, ["spend", "email", "phone", "name"])
    assert found == {("a", "spend"), ("b", "email"), ("b", "phone")}


def test_a_model_holds_no_person_rare_level_or_single_value(made, tmp_path):
    made.save(tmp_path)
    assert not leaks(tmp_path, SOURCE, [*IDENTIFYING, "plan", "spend"])


def test_a_state_without_ids_or_labels_holds_none_either(made, tmp_path):
    rows = LATER.drop(columns="left")
    adapter = tabtide.adapt(made)
    adapter.step(rows)
    adapter.save(tmp_path / "adapter")
    tabtide.deploy(made, tmp_path / "state").step(rows)
    assert not leaks(tmp_path, LATER, [*IDENTIFYING, "plan", "employer", "spend"])


def test_people_who_slip_into_another_column_are_not_stored(made, tmp_path):
    rows = LATER.drop(columns="left")
    live = tabtide.deploy(made, tmp_path)
    live.step(rows)
    live.step(rows.assign(plan=rows["email"]))
    assert not leaks(tmp_path, LATER, ["email"])


def test_a_state_with_ids_and_labels_holds_features_but_no_names(made, tmp_path):
    rows = LATER.assign(order=range(len(LATER)))
    live = tabtide.deploy(made, tmp_path, id="order")
    live.step(rows.drop(columns="left"))
    live.learn(rows[["order", "left"]])
    assert not leaks(tmp_path, LATER, IDENTIFYING)


@pytest.mark.parametrize("headers", ["named", "numbered"])
def test_people_are_left_out_by_their_values_alone(headers):
    frame = SOURCE.drop(columns="left")
    names = dict(zip(frame.columns, frame.columns, strict=True))
    if headers == "numbered":
        names = {name: f"x{i}" for i, name in enumerate(frame.columns)}
    schema = Schema.fit(frame.rename(columns=names))
    assert set(schema.left_out) == {names[name] for name in IDENTIFYING}
    assert schema.left_out[names["email"]] == "personal"
    # An employer of one customer is not stored, however many orders that customer has.
    levels = {column.name: column.levels for column in schema.columns if column.kind == "category"}
    assert levels[names["employer"]] == ["Acme"]


def test_keep_brings_a_column_back_whole():
    schema = Schema.fit(SOURCE[["email", "spend"]], keep=["email"])
    assert set(schema.columns[0].levels) == set(SOURCE["email"])


KEYS = rng.integers(100, size=1000)


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("userId", KEYS, True),
        ("surname", np.array(["Li", "Roe", "Ode"])[KEYS % 3], True),
        ("x", [f"+44 20 7946 {key:04}" for key in KEYS], True),
        ("x", [f"(555) 010-{key:04}" for key in KEYS], True),
        ("x", [f"10.0.0.{key}" for key in KEYS], True),
        ("x", pd.Categorical([f"u{key}@example.org" for key in KEYS % 4]), True),
        ("customer", np.array(["new", "returning"])[KEYS % 2], False),
        ("customers", KEYS, False),
        ("phone_calls", KEYS, False),
        ("store_id", [f"S{key:04}" for key in KEYS], False),
        ("city", [f"San Name{chr(97 + key % 26)}{chr(97 + key // 26)}" for key in KEYS], False),
        ("x", 1_700_000_000 + KEYS, False),
        ("x", pd.to_datetime(KEYS, unit="D").strftime("%d/%m/%Y"), False),
        ("x", [f"{key * 1234.5:,.2f}" for key in KEYS], False),
    ],
)
def test_which_columns_identify_people(header, cells, expected):
    assert is_personal(pd.Series(cells, name=header)) == expected


def test_a_range_is_rounded_outwards_unless_many_rows_share_its_end():
    assert bounds(np.array([18.0] * 5 + [40, 87.3])) == (18, 88)
    assert bounds(np.array([1234.0, 5000, 98_765])) == (1000, 99_000)
