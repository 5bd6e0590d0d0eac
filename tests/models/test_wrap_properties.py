"""A wrapped model gives the estimator's own answers, whatever the library and the dtypes."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import tabtide

ROWS = 600
TRAINING, VALIDATION, NEW = slice(0, 300), slice(300, 450), slice(450, 600)
WORDS = np.array(["red", "Red", "green", "None", "007", "7", "rare"], dtype=object)
WORD_SHARES = [0.3, 0.1, 0.2, 0.15, 0.12, 0.12, 0.01]

NUMBER_DTYPES = ["float64", "float32", "int64", "int16", "Int32", "Float64", "bool"]
CATEGORY_DTYPES = {
    "sklearn": ["object", "category", "codes", "bands"],
    "sklearn-trees": ["category", "codes"],
    "lightgbm": ["category", "codes", "ordered"],
    "lightgbm-native": ["category", "codes", "ordered"],
    "xgboost": ["category", "codes", "ordered"],
    "xgboost-native": ["category", "codes", "ordered"],
    "catboost": ["object", "string", "category", "integers"],
    "catboost-native": ["object", "string", "category", "integers"],
}


def number_column(rng, dtype):
    values = pd.Series(rng.normal(0, 20, ROWS))
    effect = values / 20
    if dtype == "bool":
        return values > 0, effect
    if "int" in dtype.lower():
        values = values.round()
    if dtype not in ("int64", "int16") and rng.random() < 0.6:
        values[rng.random(ROWS) < 0.1] = np.nan
    return values.astype(dtype), effect


def category_column(rng, dtype, may_have_gaps):
    codes = rng.choice(len(WORDS), ROWS, p=WORD_SHARES)
    effect = rng.normal(size=len(WORDS))[codes]
    if dtype in ("codes", "integers"):
        return pd.Series(10 * codes).astype("category" if dtype == "codes" else int), effect
    if dtype == "bands":
        return pd.cut(pd.Series(codes), [-1, 0.5, 2, 9]), effect
    values = WORDS[codes]
    if may_have_gaps and rng.random() < 0.6:
        values[rng.random(ROWS) < 0.1] = [None, np.nan][rng.integers(2)]
    if dtype in ("category", "ordered"):
        dtype = pd.CategoricalDtype(rng.permutation(WORDS).tolist(), ordered=dtype == "ordered")
    return pd.Series(values, dtype=object).astype(dtype), effect


def random_table(rng, library):
    columns, logit = {}, rng.logistic(size=ROWS)
    for position, dtype in enumerate(rng.choice(NUMBER_DTYPES, 3).tolist()):
        if library.startswith("catboost") and dtype in ("Int32", "Float64"):
            dtype = "float64"  # CatBoost refuses `pd.NA`.
        columns[f"number{position}"], effect = number_column(rng, dtype)
        logit += effect.to_numpy()
    for position, dtype in enumerate(rng.choice(CATEGORY_DTYPES[library], 2).tolist()):
        has_gaps = not library.startswith("catboost")
        columns[f"category{position}"], effect = category_column(rng, dtype, has_gaps)
        logit += effect
    classes = int(rng.choice([2, 3]))
    labels = pd.qcut(logit, classes, labels=False)
    return pd.DataFrame(columns)[rng.permutation(list(columns))], labels, classes


def fit(library, x, y, classes):
    """Return a fitted model and the function that gives its own probabilities."""
    categories = [name for name in x if name.startswith("category")]
    package = pytest.importorskip(library.split("-")[0])
    if library == "lightgbm-native":
        objective = {"objective": "binary"}
        if classes > 2:
            objective = {"objective": "multiclass", "num_class": classes}
        settings = {"verbosity": -1, "num_threads": 1, "min_data_per_group": 5, **objective}
        model = package.train(settings, package.Dataset(x, y), 6)
        return model, model.predict
    if library == "xgboost-native":
        settings = {"objective": "multi:softprob", "num_class": classes, "max_depth": 2}
        model = package.train(settings, package.DMatrix(x, y, enable_categorical=True), 6)
        return model, lambda x: model.predict(package.DMatrix(x, enable_categorical=True))
    quiet = {"iterations": 6, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
    if library == "catboost-native":
        settings = {"loss_function": "MultiClass" if classes > 2 else "Logloss", **quiet}
        model = package.train(package.Pool(x, y, cat_features=categories), settings)
        return model, lambda x: model.predict(x, prediction_type="Probability")
    if library == "sklearn":
        columns = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), categories),
            remainder=make_pipeline(StandardScaler(), SimpleImputer()),
        )
        model = make_pipeline(columns, LogisticRegression())
    elif library == "sklearn-trees":
        model = HistGradientBoostingClassifier(max_iter=3)
    elif library == "lightgbm":
        model = package.LGBMClassifier(n_estimators=6, verbosity=-1, min_data_per_group=5, n_jobs=1)
    elif library == "xgboost":
        model = package.XGBClassifier(n_estimators=6, max_depth=2, enable_categorical=True)
    else:
        model = package.CatBoostClassifier(cat_features=categories, **quiet)
    return model.fit(x, y), model.predict_proba


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("library", CATEGORY_DTYPES)
def test_the_probabilities_are_the_estimators_own(library, seed, tmp_path):
    rng = np.random.default_rng([seed, list(CATEGORY_DTYPES).index(library)])
    x, y, classes = random_table(rng, library)
    estimator, own = fit(library, x[TRAINING], y[TRAINING], classes)
    model = tabtide.wrap(estimator, (x[VALIDATION], y[VALIDATION]))
    model.save(tmp_path)
    loaded = tabtide.load(tmp_path, estimator=estimator)

    new = x[NEW]
    expected = own(new).reshape(len(new), -1)
    untyped = new[new.columns[::-1]].astype(object).where(new.notna(), None)
    for each in (model, loaded):
        for batch in (new, untyped, untyped.iloc[:1]):
            found = each.predict(batch).to_numpy(float)[:, -expected.shape[1] :]
            np.testing.assert_allclose(found, expected[: len(batch)], rtol=0, atol=1e-6)

    broken = untyped.copy()
    broken.iloc[0] = None
    broken.loc[broken.index[1], ["category0", "category1"]] = [12345, 678]
    found = loaded.predict(broken).to_numpy(float)[:, -expected.shape[1] :]
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found[2:], expected[2:], rtol=0, atol=1e-6)


COUNTS = pd.Series(np.arange(60) % 6)
GAPS = COUNTS.where(COUNTS != 3)
TEXT = pd.Series(WORDS[COUNTS], dtype=object)
TIMES = pd.Timestamp("2024-03-01") + pd.to_timedelta(COUNTS * 7, unit="h")
TYPED_COLUMNS = {
    "None": TEXT.where(COUNTS != 3, None),
    "NaN": TEXT.where(COUNTS != 3, np.nan),
    "question mark": TEXT.where(COUNTS != 3, "?"),
    "string": TEXT.where(COUNTS != 3).astype("string[python]"),
    "bytes": TEXT.map(str.encode),
    "boolean": (COUNTS > 2).astype("boolean").mask(COUNTS == 3),
    "boolean objects": (COUNTS > 2).astype(object).where(COUNTS != 3, None),
    "long integers": COUNTS + 2**60,
    "unsigned": COUNTS.astype("uint8"),
    "infinite": GAPS.fillna(np.inf),
    "decimal": COUNTS.map(lambda count: Decimal(count) / 4),
    "duration": pd.to_timedelta(GAPS, unit="h"),
    "date": TIMES.dt.date,
    "time": COUNTS.map(datetime.time),
    "seconds": TIMES.dt.as_unit("s"),
    "zoned": TIMES.dt.tz_localize("Asia/Tokyo"),
    "period": TIMES.dt.to_period("D"),
    "bands": pd.cut(GAPS, [-1, 1.5, 4, 9]),
    "categorical dates": TIMES.astype("category"),
    "sparse": COUNTS.astype(pd.SparseDtype(float, 0)),
    "sparse booleans": (COUNTS > 3).astype(pd.SparseDtype(bool, False)),
    "arrow text": TEXT.where(COUNTS != 3).astype(pd.ArrowDtype(pa.string())),
    "arrow integers": GAPS.astype(pd.ArrowDtype(pa.int16())),
    "arrow times": TIMES.astype(pd.ArrowDtype(pa.timestamp("s"))),
    "arrow decimals": COUNTS.map(Decimal).astype(pd.ArrowDtype(pa.decimal128(6, 2))),
}


@pytest.mark.parametrize("name", TYPED_COLUMNS)
def test_each_type_reaches_the_estimator_as_it_was_fitted(name, tmp_path):
    x = pd.DataFrame({"typed": TYPED_COLUMNS[name], "size": np.arange(60.0)})
    tables = []

    def spy(table):
        tables.append(table)
        return table["size"]

    tabtide.wrap(spy, x).save(tmp_path)
    model = tabtide.load(tmp_path, estimator=spy)
    batches = [x]
    if name not in ("long integers", "infinite"):
        cells = [None if pd.isna(cell) or cell == "?" else cell for cell in x["typed"].tolist()]
        batches.append(x.assign(typed=pd.Series(cells, dtype=object)))
    for batch in batches:
        model.predict(batch)
        pd.testing.assert_frame_equal(tables[-1], x)
        assert list(map(type, tables[-1]["typed"])) == list(map(type, x["typed"]))

    model.predict(x[["size"]])
    filled = tables[-1]["typed"]
    assert filled.dtype == x["typed"].dtype
    assert type(next(iter(filled))) in set(map(type, x["typed"]))
