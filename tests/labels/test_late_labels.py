"""`adapter.learn` with `auto` and with the two baselines."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import tabtide
from tabtide.errors import TabtideError
from tabtide.methods.auto.late_labels import ensemble
from tabtide.methods.auto.late_labels.stacking import stacking_weights

METHODS = ["auto", "retrain", "online_platt"]
FEATURES = ["a", "b", "c"]


def make_rows(count, seed, task="classes", drift=0.0):
    """The target follows `a`. With drift it also follows `b`, and its level rises."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, 3)), columns=FEATURES)
    value = 2 * table.a + drift * (2 * table.b + 1) + rng.normal(0, 0.7, count)
    return table.assign(y=np.where(value > 0, "yes", "no") if task == "classes" else value)


def make_model(task):
    train, validation = make_rows(1000, 100, task), make_rows(600, 101, task)
    estimator = LogisticRegression() if task == "classes" else LinearRegression()
    estimator.fit(train[FEATURES], train.y)
    return tabtide.wrap(estimator, (validation[FEATURES], validation.y), prepare=["retrain"])


@pytest.fixture(scope="module")
def models():
    return {task: make_model(task) for task in ("classes", "quantity")}


def make_batches(count, task="classes", drift=1.0, size=200):
    return [make_rows(size, seed, task, drift) for seed in range(count)]


def play(adapter, batches, labels_of=lambda batch, predictions: batch):
    """Each batch's predictions. Its labels arrive after the next batch was predicted."""
    served = []
    for number, batch in enumerate(batches):
        served.append(adapter.step(batch.drop(columns="y")))
        if number:
            adapter.learn(labels_of(batches[number - 1], served[-2]))
    return served


def error(served, batches):
    predicted, truth = pd.concat(served).prediction.to_numpy(), pd.concat(batches).y.to_numpy()
    wrong = np.abs(predicted - truth) if truth.dtype.kind == "f" else predicted != truth
    return wrong.mean()


@pytest.mark.parametrize("task", ["classes", "quantity"])
@pytest.mark.parametrize(
    ("method", "most"), [("auto", 0.5), ("retrain", 0.85), ("online_platt", 1.0)]
)
def test_labels_win_back_what_drift_has_cost(models, task, method, most):
    model, batches = models[task], make_batches(8, task, size=300)
    before = model.predict(batches[0])
    served = play(tabtide.adapt(model, method), batches)
    unadapted = [model.predict(batch) for batch in batches]
    assert error(served[4:], batches[4:]) < most * error(unadapted[4:], batches[4:])
    pd.testing.assert_frame_equal(model.predict(batches[0]), before)


@pytest.mark.parametrize("task", ["classes", "quantity"])
@pytest.mark.parametrize("method", METHODS)
def test_no_prediction_depends_on_a_label_that_had_not_arrived(models, task, method):
    """Labels are changed from batch 2 on, and left in the tables that `step` gets."""
    batches = make_batches(5, task, size=100)
    altered = [*batches[:2], *(batch.assign(y=batch.y.to_numpy()[::-1]) for batch in batches[2:])]
    runs = []
    for stream in (batches, altered):
        adapter, served = tabtide.adapt(models[task], method, coverage=0.9), []
        for number, batch in enumerate(stream):
            served.append(adapter.step(batch))
            if number:
                adapter.learn(stream[number - 1])
        runs.append(served)
    # The labels of batch 2 arrive after batch 3 has been predicted.
    pd.testing.assert_frame_equal(pd.concat(runs[0][:4]), pd.concat(runs[1][:4]), check_exact=True)
    assert not runs[0][4].equals(runs[1][4])


@pytest.mark.parametrize("task", ["classes", "quantity"])
@pytest.mark.parametrize("method", METHODS)
def test_repeats_corrections_and_order_leave_no_trace(models, task, method):
    first, second, third, last = make_batches(4, task, size=100)
    wrong = second.assign(y=second.y.to_numpy()[::-1])
    histories = [
        [second, third],
        [third.sample(frac=1, random_state=0), second],
        [second, first, third, third, second.assign(y=None), second[:0]],
        [wrong, third, second],
    ]
    answers = []
    for history in histories:
        adapter = tabtide.adapt(models[task], method, coverage=0.9)
        adapter.step(first)
        adapter.learn(first)
        adapter.step(second)
        adapter.step(third)
        for labelled in history:
            adapter.learn(labelled)
        answers.append(adapter.step(last))
    for answer in answers[1:]:
        pd.testing.assert_frame_equal(answer, answers[0])


@pytest.mark.parametrize("task", ["classes", "quantity"])
@pytest.mark.parametrize("method", METHODS)
def test_a_restored_adapter_goes_on_alike(models, task, method):
    batches = make_batches(5, task, size=100)
    adapter, restored = (tabtide.adapt(models[task], method, coverage=0.9) for _ in range(2))
    play(adapter, batches[:3])
    restored.restore(adapter.snapshot())
    answers = []
    for each in (adapter, restored):
        each.learn(batches[2])
        answers.append(pd.concat(play(each, batches[3:])))
    pd.testing.assert_frame_equal(*answers, check_exact=True)


@pytest.mark.parametrize("task", ["classes", "quantity"])
@pytest.mark.parametrize("labelled", ["all", "few", "flagged"])
def test_labels_do_no_harm_without_drift(models, task, labelled):
    def labels_of(batch, predictions):
        if labelled == "flagged":
            score = predictions.p_yes if task == "classes" else predictions.prediction
            return batch[score > score.quantile(0.85)]
        return batch if labelled == "all" else batch[:8]

    batches = make_batches(10, task, drift=0, size=300)
    with_labels = play(tabtide.adapt(models[task]), batches, labels_of)
    without = play(tabtide.adapt(models[task]), batches, lambda batch, _: batch[:0])
    assert error(with_labels, batches) < 1.05 * error(without, batches)


def test_labels_of_flagged_rows_correct_those_rows_alone(models):
    batches = make_batches(6, "quantity", drift=0)
    batches = [batch.assign(y=batch.y + 3 * (batch.a > 0.8)) for batch in batches]
    adapter = tabtide.adapt(models["quantity"])
    served = play(adapter, batches, lambda batch, _: batch[batch.a > 0.8])
    residuals = batches[-1].y - served[-1].prediction
    assert abs(residuals[batches[-1].a > 0.9].mean()) < 0.5
    assert abs(residuals[batches[-1].a < 0.7].mean()) < 0.2


def test_reports_of_one_class_alone_change_nothing(models):
    batches = make_batches(4, drift=0)
    rarer = models["classes"].classes[models["classes"].prior.argmin()]
    served = play(tabtide.adapt(models["classes"]), batches, lambda b, _: b[b.y == rarer])
    without = play(tabtide.adapt(models["classes"]), batches, lambda b, _: b[:0])
    pd.testing.assert_frame_equal(served[-1], without[-1])


@pytest.mark.parametrize("method", ["auto", "retrain"])
def test_a_class_that_the_source_never_had_is_learnt(models, method):
    batches = [b.assign(y=b.y.mask(b.c > 1, "maybe")) for b in make_batches(8, drift=0, size=300)]
    batches = [b.assign(c=b.c + 3 * (b.c > 1)) for b in batches]
    adapter = tabtide.adapt(models["classes"], method, coverage=0.9)
    last = play(adapter, batches)[-1]
    assert (last.prediction[batches[-1].y == "maybe"] == "maybe").mean() > 0.9
    assert last.in_maybe[batches[-1].y == "maybe"].mean() > 0.9
    np.testing.assert_allclose(last[["p_no", "p_yes", "p_maybe"]].sum(axis=1), 1)
    assert models["classes"].classes == ["no", "yes"]


def test_labels_in_another_spelling_are_refused_and_nothing_is_learnt(models):
    adapter, batch = tabtide.adapt(models["classes"]), make_rows(50, 0)
    before = adapter.snapshot()
    with pytest.raises(TabtideError, match="are not the classes of 'y'"):
        adapter.learn(batch.assign(y=batch.y.map({"yes": "paid", "no": "unpaid"})))
    assert adapter.snapshot() == before


def test_a_slip_in_one_label_does_no_harm(models):
    batches = make_batches(6, "quantity")

    def with_slip(batch, _):
        return batch.assign(y=batch.y.mask(batch.index == len(batch) - 1, 1e9))

    clean = play(tabtide.adapt(models["quantity"], coverage=0.9), batches)[-1]
    slipped = play(tabtide.adapt(models["quantity"], coverage=0.9), batches, with_slip)[-1]
    assert error([slipped], batches[-1:]) < 1.1 * error([clean], batches[-1:])
    assert (slipped.upper - slipped.lower).mean() < 1.5 * (clean.upper - clean.lower).mean()


def test_one_label_at_a_time_is_learnt(models):
    rows, adapter = make_rows(120, 0, "quantity", drift=1), tabtide.adapt(models["quantity"])
    for number in range(len(rows)):
        adapter.step(rows[number : number + 1])
        adapter.learn(rows[max(number - 5, 0) : max(number - 4, 0)])
    later = make_rows(300, 1, "quantity", drift=1)
    unadapted = models["quantity"].predict(later)
    assert error([adapter.predict(later)], [later]) < 0.6 * error([unadapted], [later])


def test_an_adapter_that_only_predicts_follows_its_latest_labels(models, monkeypatch):
    monkeypatch.setattr(ensemble, "MAX_WINDOW_ROWS", 300)
    adapter = tabtide.adapt(models["quantity"])
    for seed, drift in enumerate([-1, -1, 1, 1, 1]):
        adapter.learn(make_rows(200, seed, "quantity", drift))
    later = make_rows(300, 9, "quantity", drift=1)
    assert error([adapter.predict(later)], [later]) < 0.9


def test_the_state_is_bounded_and_holds_no_rows_before_labels(models, monkeypatch):
    monkeypatch.setattr(ensemble, "MAX_WINDOW_ROWS", 400)
    monkeypatch.setattr("tabtide.labels.prediction_log.MAX_ROWS", 800)
    adapter, sizes = tabtide.adapt(models["quantity"]), []
    for batch in make_batches(3, "quantity"):
        adapter.step(batch)
        assert batch.a.to_numpy(np.float32)[-1].tobytes() not in adapter.snapshot()
    for batch in make_batches(24, "quantity", size=400):
        adapter.step(batch)
        adapter.learn(batch)
        sizes.append(len(adapter.snapshot()))
    assert max(sizes[12:]) < 1.1 * max(sizes[:12])


def test_stacking_finds_the_weights_that_made_the_labels():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(2000, 3, 1))
    labels = scores[:, :, 0] @ [0.7, 0.3, 0.0] + rng.normal(0, 0.1, 2000)
    weights = stacking_weights(scores, labels, np.ones(2000))
    np.testing.assert_allclose(weights, [0.7, 0.3, 0.0], atol=0.05)


def test_an_estimator_that_was_wrapped_without_rows_learns_its_level():
    train = make_rows(300, 100, "quantity")
    model = tabtide.wrap(LinearRegression().fit(train[FEATURES], 1000 * train.y))
    batches = [b.assign(y=1000 * b.y + 3000) for b in make_batches(8, "quantity", drift=0)]
    served = play(tabtide.adapt(model, coverage=0.9), batches)
    assert np.isinf(served[0].upper).all()
    assert error(served[-1:], batches[-1:]) < 700
    assert np.isfinite(served[-1].upper).all()
    assert batches[-1].y.between(served[-1].lower, served[-1].upper).mean() > 0.85


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_huge_cell_in_a_labelled_row_does_no_harm(models):
    clean = make_batches(6, "quantity")
    broken = [batch.assign(a=batch.a.mask(batch.index == 199, 1e300)) for batch in clean[:-1]]
    last = [
        play(tabtide.adapt(models["quantity"], coverage=0.9, repair=False), batches)[-1]
        for batches in (clean, [*broken, clean[-1]])
    ]
    assert error(last[1:], clean[-1:]) < 1.2 * error(last[:1], clean[-1:])
