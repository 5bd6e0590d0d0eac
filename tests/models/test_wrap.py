"""Models that were fitted elsewhere."""

import copy
import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy
import torch
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from torch import nn

import tabtide
from tables import make_table
from tabtide import TabtideError
from tabtide.methods import METHODS

NUMBERS = ["noise", "age"]


def parts(rows=300, prior=(0.7, 0.3), **settings):
    table = make_table(rows, prior, **settings)
    return table.drop(columns="y"), table["y"]


def pipeline(last, prior=(0.7, 0.3), seed=0):
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "income", "noise"]),
        (OneHotEncoder(handle_unknown="ignore"), ["colour", "member"]),
    )
    return make_pipeline(columns, last).fit(*parts(prior=prior, seed=seed))


def probabilities(out):
    return out.drop(columns="prediction").to_numpy()


class Spy:
    """Keeps the last table that it was given."""

    classes_ = ("no", "yes")

    def predict_proba(self, table):
        self.table = table
        p = scipy.special.expit((table["age"].to_numpy() - 45) / 10)
        return np.column_stack([1 - p, p])


class Net(nn.Module):
    def __init__(self, outputs=2, last=nn.Identity):
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2))
        self.out, self.last = nn.Linear(8, outputs), last()

    def forward(self, x):
        return self.last(self.out(self.hidden(x)))


@pytest.fixture(scope="module")
def fitted():
    return pipeline(LogisticRegression())


@pytest.fixture(scope="module")
def wrapped(fitted):
    return tabtide.wrap(fitted, validation=parts(seed=1))


def test_a_pipeline_answers_as_it_does_alone(fitted, wrapped):
    x = parts(50, seed=2)[0].set_axis(range(100, 0, -2))
    x.loc[100, ["colour", "age"]] = ["mauve", np.nan]
    out = wrapped.predict(x)
    assert out.index.equals(x.index)
    assert out["prediction"].tolist() == fitted.predict(x).tolist()
    np.testing.assert_allclose(probabilities(out), fitted.predict_proba(x), atol=1e-7)


def test_headers_and_values_are_matched_as_for_any_model(wrapped):
    x = parts(50, seed=2)[0]
    messy = x.assign(colour=" " + x["colour"].str.upper(), age=x["age"].astype(str), extra=1)
    messy = messy[messy.columns[::-1]].rename(columns=str.title)
    pd.testing.assert_frame_equal(wrapped.predict(messy), wrapped.predict(x))


def test_the_estimator_gets_its_own_order_and_types_with_absent_columns_filled():
    x, y = parts()
    x = x.assign(
        colour=x["colour"].astype(pd.CategoricalDtype(["red", "green", "blue"], ordered=True)),
        noise=x["noise"].astype("float32"),
        code=np.resize([10, 20, 50], len(x)),
        count=pd.array(np.resize([1, None, 3], len(x)), dtype="Int64"),
        zip=np.resize(["0123", "0456"], len(x)),
        when=pd.date_range("2020-01-01", periods=len(x), freq="7h", tz="Europe/Paris"),
    )
    model = tabtide.wrap(spy := Spy(), validation=(x, y))
    model.predict(x[x.columns[::-1]].astype({"colour": str, "code": float}))
    pd.testing.assert_frame_equal(spy.table, x)

    assert model.predict(x[["age"]]).attrs["absent"] == list(x.columns[1:])
    assert spy.table.dtypes.equals(x.dtypes)
    assert spy.table.notna().all().all()
    assert set(spy.table["code"]) == {20}


def test_an_estimator_that_refuses_empty_cells_gets_fills():
    x, y = parts()
    model = tabtide.wrap(LogisticRegression().fit(x[NUMBERS], y), validation=(x, y))
    assert model.schema.names == NUMBERS
    pd.testing.assert_frame_equal(
        model.predict(x.assign(age=np.inf)), model.predict(x.assign(age=x["age"].mean()))
    )


def test_conditional_fills_reach_the_estimator():
    x, y = parts(600)
    x["years"] = x["age"] + 1
    model = tabtide.wrap(LogisticRegression().fit(x[["age", "years"]], y), validation=(x, y))
    whole = model.predict(x)["p_yes"]
    errors = [
        (model.predict(x[["years"]], imputer=name)["p_yes"] - whole).abs().mean()
        for name in ("conditional", "mean")
    ]
    assert errors[0] < errors[1] / 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("given", ["frame", "matrix", "prior"])
def test_an_estimator_fitted_on_a_matrix(given):
    x, y = parts(prior=(0.5, 0.3, 0.2))
    matrix = x[NUMBERS].to_numpy()
    forest = RandomForestClassifier(5, random_state=0).fit(matrix, y)
    x, y = parts(prior=(0.5, 0.3, 0.2), seed=1)
    matrix = x[NUMBERS].to_numpy()
    rows = x[NUMBERS] if given == "frame" else matrix
    source = {"prior": [2, 5, 3]} if given == "prior" else {"validation": (rows, y.to_numpy())}
    out = tabtide.wrap(forest, **source).predict(rows)
    np.testing.assert_allclose(probabilities(out), forest.predict_proba(matrix), atol=1e-7)


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
@pytest.mark.parametrize(
    ("package", "prefix", "settings"),
    [
        ("lightgbm", "LGBM", {"verbosity": -1, "n_jobs": 1}),
        ("xgboost", "XGB", {"enable_categorical": True, "n_jobs": 1}),
        ("catboost", "CatBoost", {"cat_features": ["colour"], "allow_writing_files": False}),
    ],
)
def test_boosted_trees_with_categories_and_spaces_in_names(package, prefix, settings, kind):
    x, y = parts()
    x = x.astype({"colour": "category"}).rename(columns={"age": "age in years"})
    trees = getattr(pytest.importorskip(package), prefix + kind)(n_estimators=5, **settings)
    y = (y == "yes") * 1
    trees.fit(x[100:], y[100:])
    out = tabtide.wrap(trees, validation=(x[:100], y[:100])).predict(x.astype({"colour": str}))
    expected = trees.predict(x) if kind == "Regressor" else trees.predict_proba(x)[:, 1]
    np.testing.assert_allclose(out.iloc[:, -1], expected, atol=1e-6)


def test_a_function_is_known_again_by_its_answers(tmp_path):
    def risk(table):
        return (table["age"] / 100).clip(0, 1)

    tabtide.wrap(risk, prior={"ill": 1, "fit": 4}, columns=["age"]).save(tmp_path)
    out = tabtide.load(tmp_path, estimator=risk).predict(pd.DataFrame({"Age": [20, 70]}))
    assert out["prediction"].tolist() == ["fit", "ill"]
    with pytest.raises(TabtideError, match="fingerprint"):
        tabtide.load(tmp_path, estimator=lambda table: risk(table) / 2)


def test_a_classifier_without_probabilities():
    svm, (x, y) = pipeline(LinearSVC()), parts(seed=1)
    assert (tabtide.wrap(svm, (x, y)).predict(x)["prediction"] == svm.predict(x)).all()


@pytest.mark.parametrize("labelled", [True, False])
def test_a_regressor(labelled):
    ridge, (x, y) = pipeline(Ridge(), prior=None), parts(prior=None, seed=1)
    model = tabtide.wrap(ridge, (x, y) if labelled else None)
    np.testing.assert_allclose(model.predict(x)["prediction"], ridge.predict(x))
    assert tabtide.adapt(model).step(x.drop(columns="age"))["prediction"].notna().all()


@pytest.mark.parametrize("source", ["labelled", "unlabelled", "prior"])
def test_every_method_runs_or_says_why_not(fitted, wrapped, source):
    rows = parts(seed=1)[0] if source == "unlabelled" else None
    model = wrapped if source == "labelled" else tabtide.wrap(fitted, rows, {"yes": 3, "no": 7})
    x, ran = parts(100, (0.3, 0.7), seed=2)[0], set()
    for method in METHODS:
        try:
            adapter = tabtide.adapt(model, method)
        except tabtide.UnsupportedError:
            continue
        for batch in (x, x.iloc[:1], x.drop(columns="age")):
            np.testing.assert_allclose(probabilities(adapter.step(batch)).sum(axis=1), 1, 1e-6)
        ran.add(method)
    assert ran >= {"auto", "ot3a", "lame", "prior"}
    np.testing.assert_allclose(model.prior, [0.7, 0.3], atol=0.05)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    "last",
    [
        LogisticRegression,
        lambda: HistGradientBoostingClassifier(max_iter=3),
        lambda: RandomForestClassifier(3),
    ],
)
def test_loading_takes_the_same_estimator_back_and_no_other(last, labelled, tmp_path):
    estimator, (x, y) = pipeline(last()), parts(100, seed=1)
    model = tabtide.wrap(estimator, (x, y)) if labelled else tabtide.wrap(estimator, prior=[7, 3])
    adapter = tabtide.adapt(model, "ot3a")
    adapter.step(x)
    adapter.save(tmp_path)
    again = tabtide.load(tmp_path, estimator=pickle.loads(pickle.dumps(estimator)))
    pd.testing.assert_frame_equal(again.step(x), adapter.step(x))

    relabelled = copy.deepcopy(estimator).fit(parts()[0], parts(seed=5)[1])
    for other in (relabelled, Ridge(), "text"):
        with pytest.raises(TabtideError, match="fingerprint"):
            tabtide.load(tmp_path, estimator=other)
    with pytest.raises(TabtideError, match="estimator="):
        tabtide.load(tmp_path)


def test_free_text_reaches_the_estimator_and_is_not_saved(tmp_path):
    x, y = parts()
    x["note"] = [f"secret{i} {label}" for i, label in enumerate(y)]
    words = make_column_transformer((TfidfVectorizer(), "note"), ("passthrough", ["noise"]))
    reader = make_pipeline(words, LogisticRegression()).fit(x, y)
    model = tabtide.wrap(reader, (x, y))
    np.testing.assert_allclose(probabilities(model.predict(x)), reader.predict_proba(x), atol=1e-7)
    assert len(model.predict(x.drop(columns="note"))) == len(x)
    model.save(tmp_path)
    assert not any(b"secret" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


@pytest.mark.parametrize(
    ("outputs", "last", "positive"),
    [
        (2, nn.Identity, lambda z: z.softmax(1)[:, 1]),
        (2, lambda: nn.Softmax(1), lambda z: z[:, 1]),
        (1, nn.Identity, lambda z: z.sigmoid()[:, 0]),
        (1, nn.Sigmoid, lambda z: z[:, 0]),
    ],
)
def test_a_module_may_give_logits_or_probabilities(outputs, last, positive):
    torch.manual_seed(0)
    net, (x, y) = Net(outputs, last).eval(), parts()
    out = tabtide.wrap(net, (x, y), columns=NUMBERS, check=False).predict(x)
    expected = positive(net(torch.tensor(x[NUMBERS].to_numpy().copy(), dtype=torch.float32)))
    np.testing.assert_allclose(out["p_yes"], expected.detach(), atol=1e-6)


@pytest.mark.parametrize("method", ["tent", "ot3a", "eata"])
def test_gradient_methods_adapt_a_copy_of_a_module(method, tmp_path):
    torch.manual_seed(0)
    net, (x, y) = Net(), parts()
    x, before = x[NUMBERS] - [0, 40], copy.deepcopy(net.state_dict())
    adapter = tabtide.adapt(tabtide.wrap(net, (x, y), prepare=[method], check=False), method)
    adapter.step(x)
    learner = adapter.method.learner
    assert not all(map(torch.equal, learner.weights, learner.origin))
    assert net.training
    assert all(torch.equal(before[name], value) for name, value in net.state_dict().items())

    adapter.save(tmp_path)
    pd.testing.assert_frame_equal(tabtide.load(tmp_path, estimator=net).step(x), adapter.step(x))
    with pytest.raises(TabtideError, match="fingerprint"):
        tabtide.load(tmp_path, estimator=Net())


def test_a_module_with_a_prior_alone():
    model = tabtide.wrap(Net(3), prior=[0.5, 0.3, 0.2], classes=["a", "b", "c"])
    out = tabtide.adapt(model, "tent").step(np.random.default_rng(0).normal(size=(20, 2)))
    assert list(out.columns) == ["prediction", "p_a", "p_b", "p_c"]


def test_bad_input_is_refused_by_its_cause(fitted, model, tmp_path):
    x, y = parts()
    numeric = LogisticRegression().fit(x[NUMBERS], y)
    model.save(tmp_path)
    refusals = {
        "not fitted": lambda: tabtide.wrap(LogisticRegression(), (x, y)),
        "or prior=": lambda: tabtide.wrap(fitted),
        "positive share": lambda: tabtide.wrap(fitted, prior={"yes": 1}),
        "300 rows": lambda: tabtide.wrap(fitted, (x, y[:5])),
        "lack .* 'age'": lambda: tabtide.wrap(fitted, (x.drop(columns="age"), y)),
        "not among": lambda: tabtide.wrap(fitted, (x, (y == "yes") + 5)),
        "2 numbers a row, not 3": lambda: tabtide.wrap(fitted, x, [1, 1, 1], classes=[0, 1, 2]),
        "which columns": lambda: tabtide.wrap(Spy(), prior=[1, 1]),
        "validation rows": lambda: tabtide.wrap(numeric, prior=[1, 1]).predict(x[["age"]]),
        "takes no estimator": lambda: tabtide.load(tmp_path, estimator=fitted),
    }
    for cause, call in refusals.items():
        with pytest.raises(TabtideError, match=cause):
            call()


def test_a_native_booster_gets_its_columns_in_its_own_order():
    X, y = parts()
    booster = lightgbm.train({"verbosity": -1}, lightgbm.Dataset(X[NUMBERS], y == "yes"), 5)
    model = tabtide.wrap(booster, (X[NUMBERS[::-1]], X["age"]), task="regression")
    np.testing.assert_allclose(model.predict(X)["prediction"], booster.predict(X[NUMBERS]))


def test_spellings_that_the_encoder_knows_apart_stay_apart():
    X = pd.DataFrame({"make": ["ROG", "Rog", "Acer"] * 10})
    fitted = make_pipeline(OneHotEncoder(), Ridge()).fit(X, [1.0, 5.0, 9.0] * 10)
    model = tabtide.wrap(fitted, X[X["make"] != "ROG"])
    arriving = pd.DataFrame({"make": ["ROG", "Rog", " acer"]})
    np.testing.assert_allclose(model.predict(arriving)["prediction"], fitted.predict(X[:3]))


@pytest.mark.parametrize("date_format", ["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M"])
def test_a_model_that_parses_dates_from_text_is_wrapped(date_format):
    times = pd.date_range("2024", periods=50, freq="31h")
    X = pd.DataFrame({"at": times.strftime(date_format), "x": 1.5})

    def hour(table):
        return pd.to_datetime(table["at"], format=date_format).dt.hour.to_numpy() + table["x"]

    model = tabtide.wrap(hour, (X, hour(X)))
    np.testing.assert_allclose(model.predict(X)["prediction"], hour(X))
    assert model.predict(X[["x"]])["prediction"].nunique() == 1
