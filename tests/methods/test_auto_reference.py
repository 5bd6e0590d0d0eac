"""`auto` against a plain transcription of the equations in docs/auto.md."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_t

import tabtide
from tables import make_table
from tabtide.methods.auto.mixture_fit import Layout, fit_mixture
from tabtide.methods.auto.moving_sums import MovingSums
from tabtide.models.calibration import Calibration, estimate_class_mix, reweight
from tabtide.storage.migrations import auto as migrations


def calibrated(model, rows):
    fit = Calibration.of(model)
    return softmax(fit.inverse_temperature * np.log(model.scores(rows) + fit.floor) + fit.bias, 1)


def test_the_correction_for_covariate_shift_follows_its_equations(model):
    table = make_table(256, shift=4, seed=1).assign(income=1e3, noise=-9.0)
    rows, summary = model.encode(table), model.summaries["method/auto"]["discriminant"]
    x, precision = rows.dense[:, summary["columns"]], np.linalg.inv(summary["covariance"])
    distances = np.array([[(r - m) @ precision @ (r - m) for m in summary["means"]] for r in x])
    nearest, limit = distances.min(axis=1), summary["outlier_distance"]
    assert (nearest > limit).mean() > 0.9  # so the correction is complete

    losses = summary["pooled_losses"]
    affordable = losses <= losses[0] + 0.15 * (summary["prior_loss"] - losses[0])
    weight = np.linspace(0, 0.6, 13)[affordable].max()
    # The exponent has the source's mean distance where a Student-t has the number of columns.
    densities = [multivariate_t(m, summary["covariance"], df=5).logpdf(x) for m in summary["means"]]
    power = (5 + summary["mean_distance"]) / (5 + x.shape[1])
    discriminant = np.log(model.prior) + power * np.transpose(densities)
    backbone = np.log(calibrated(model, rows)) / max(Calibration.of(model).inverse_temperature, 1)
    logits = (1 - weight) * backbone + weight * discriminant
    expected = softmax(logits / np.sqrt(np.maximum(nearest / limit, 1))[:, None], axis=1)

    adapter = tabtide.adapt(model, check=False, reweight=False, track=False)
    assert weight > 0
    np.testing.assert_allclose(adapter.advance(rows).scores, expected, atol=1e-5)


def test_the_correction_for_label_shift_follows_its_equations(model):
    rows = model.encode(make_table(256, (0.2, 0.8), seed=1))
    p, summary = calibrated(model, rows), model.summaries["method/auto"]["class_mix"]
    edges = summary["edges"]
    histogram = np.zeros((2, edges.shape[1] + 1))
    for balanced in reweight(p, 1 / model.prior):
        label = balanced.argmax()
        histogram[label, np.searchsorted(edges[label], balanced[label])] += 1 / len(p)
    observed = histogram.ravel()
    joint = summary["sums"][:, : observed.size] / summary["rows"]
    mix, source, n = joint.sum(axis=1), joint.sum(axis=0), 1 / (1 / len(p) + 1 / summary["rows"])

    scale = np.sqrt(n / ((observed + source) / 2 + 1 / n))
    design = np.vstack([(joint - np.outer(mix, source)).T * scale[:, None], np.eye(2) / 2])
    change = np.linalg.lstsq(design, np.r_[(observed - source) * scale, 0, 0])[0]
    weights = 1 + change - change @ mix
    chi_squared = 4 * ((np.sqrt(n * weights @ joint + 1) - np.sqrt(n * source + 1)) ** 2).sum()
    level = 1 + (1 - (20 / chi_squared) ** 2) * (weights - 1)

    scores = tabtide.adapt(model, check=False).advance(rows).scores
    np.testing.assert_allclose(scores, p * level / (p @ level)[:, None], atol=1e-5)
    by_em = estimate_class_mix(p, mix)
    np.testing.assert_allclose(weights * mix, by_em, atol=0.07)


def test_an_exact_mixture_is_recovered_and_a_truncated_one_is_refused():
    by_class = np.array([[0.5, 0.3, 0.15, 0.05], [0.05, 0.15, 0.3, 0.5]])
    layout, rows = Layout(bins=4, numbers=0, relevance=np.empty(0), watched=np.empty(0, bool)), 1e6

    def sums(mix, kept=1):
        joint = np.array(mix)[:, None] * by_class * kept
        return MovingSums.of(rows * joint / joint.sum(), rows)

    fit = fit_mixture(sums([0.25, 0.75]), sums([0.8, 0.2]), layout)
    np.testing.assert_allclose(fit.weights, [0.25 / 0.8, 0.75 / 0.2], rtol=1e-3)
    assert fit.score_misfit == 0
    queue = fit_mixture(sums([0.8, 0.2], kept=[0, 0, 1, 1]), sums([0.8, 0.2]), layout)
    assert not queue.explains(0.02, 0.05)


def test_moving_sums_are_an_exponentially_weighted_mean():
    values, sums = np.random.default_rng(0).normal(size=300), MovingSums(np.zeros(1))
    for value in values:
        sums = sums.add(MovingSums.of(np.array([value]), 1), memory=50)
    expected = pd.Series(values).ewm(alpha=1 - np.exp(-1 / 50)).mean().iloc[-1]
    assert sums.mean == pytest.approx([expected])
    assert sums.effective_rows == pytest.approx(100, rel=0.01)


def test_format_1_keeps_its_calibration_and_its_class_mix(model):
    blind, offset = np.log([[0.8], [0.2]]), np.array([[0.3], [-0.3]])
    old = {"floor": 0.01, "sharpness": 0.7, "offset": offset, "blind": blind, "absent": np.zeros(5)}
    summaries = migrations.summaries_from_format_1(
        {"method/auto": {"fill": None, "calibration": old}}
    )
    migrated = tabtide.Model(model.schema, model.target, model.backbone, summaries)
    rows, adapter = model.encode(make_table(100, seed=1)), tabtide.adapt(migrated, check=False)
    state = {"level": {"mix": np.array([0.5, 0.5])}, "lift": np.array([0.5, 1.5])}
    adapter.method.load_state_dict(migrations.state_from_format_1(state))
    assert adapter.insights()["class_mix"] == pytest.approx({"no": 0.25, "yes": 0.75})
    logits = 0.7 * np.log(model.scores(rows) + 0.01 * np.array([0.8, 0.2])) + offset.T
    np.testing.assert_allclose(adapter.advance(rows).scores, softmax(logits, axis=1), atol=1e-6)
