"""From a tuner's file to its trials."""

import pytest

from tabtide import TabtideError
from tabtide.experiments.spec import read_spec
from tabtide.experiments.sweeps.spec import SweepSpec
from tabtide.experiments.sweeps.trial import Trial
from tabtide.package_files import shipped

BOTH = ["rbf", "knn"]


def k_when(**when):
    return {"values": [3, 5], "when": when}


def named(name, *overrides):
    return SweepSpec.parse(read_spec("tuners", name, overrides))


def points(tuner):
    return [point for _, point in tuner.listed]


@pytest.mark.parametrize("name", shipped("tuners"))
def test_a_shipped_tuner_lists_only_settings_that_are_accepted(name):
    tuner = named(name)
    trials = [Trial(tuner, 0, 0, point) for _, point in tuner.listed]
    assert trials and not any(trial.error for trial in trials)


def test_table_2_has_each_affinity_with_its_own_setting():
    grid = points(named("ot3a-table2"))
    assert len(grid) == (5 + 4) * 3
    assert {"affinity": "knn", "k": 15, "alpha": 0.8} in grid
    assert not any("sigma" in point and "k" in point for point in grid)


def test_figure_4_varies_one_setting_at_a_time():
    study = points(named("ot3a-figure4"))
    assert {len(point) for point in study} == {1}
    assert {name for point in study for name in point} == {"tau_p", "tau_c", "batch_size", "lr"}


def test_trials_samples_a_grid_and_counts_the_defaults(tuner):
    assert tuner().count() == 5
    assert points(tuner(trials=3))[0] == {}
    assert tuner(trials=3).count() == tuner(trials=3, select="none").count() == 3
    assert named("ot3a", "trials=7").count() == 7


def test_steps_make_whole_numbers_for_a_count(tuner):
    space = {"k": {"low": 1, "high": 3, "steps": 9}, "lr": {"low": 1e-5, "high": 1e-3, "steps": 3}}
    space["lr"]["log"] = True
    grid = points(tuner(space=space, select="none"))
    assert {point["k"] for point in grid} == {1, 2, 3}
    assert {point["lr"] for point in grid} == {1e-5, 1e-4, 1e-3}


def test_an_override_fixes_a_setting_or_takes_it_out():
    space = named("ot3a", "space.lr=0", "space.tau_c=null").space
    assert space["lr"].values == [0]
    assert "tau_c" not in space


@pytest.mark.parametrize("search", ["grid", "one_at_a_time"])
@pytest.mark.parametrize("affinity", ["rbf", "null"])
def test_a_choice_that_is_fixed_or_taken_out_rules_out_the_other_axis(search, affinity):
    study = points(named("ot3a-table2", f"search={search}", f"space.affinity={affinity}"))
    assert {name for point in study for name in point} - {"affinity"} == {"sigma", "alpha"}


def test_each_methods_own_value_decides_a_choice_that_is_taken_out():
    methods = "methods=[ot3a, {name: ot3a, affinity: knn}]"
    listed = named("ot3a-table2", methods, "space.affinity=null").listed
    tried = {(method["affinity"], *point) for method, point in listed}
    assert tried == {("rbf", "sigma", "alpha"), ("knn", "k", "alpha")}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"space": {"alhpa": [0.2]}}, "Did you mean 'alpha'"),
        ({"space": {}}, "space"),
        ({"space": {"alpha": {"low": 0.9, "high": 0.1}}}, "below a `high`"),
        ({"space": {"lr": {"low": 0, "high": 1, "log": True}}}, "above zero"),
        ({"space": {"alpha": {"low": 0.1, "high": 0.9}}}, "needs `steps`"),
        ({"space": {"k": k_when(affinity="knn"), "affinity": BOTH}}, "must come before"),
        ({"space": {"k": k_when(affinity="knn")}}, "No `when` of the space is ever met"),
        ({"space": {"k": k_when(afinity="knn")}}, "Did you mean 'affinity'"),
        ({"space": {"affinity": BOTH, "k": k_when(affinity="KNN")}}, "'rbf' or 'knn', not 'KNN'"),
        ({"space": {"affinity": "knn", "k": k_when(affinity="KNN")}}, "'rbf' or 'knn', not 'KNN'"),
        ({"space": {"alpha": [0.2, 0.8], "k": k_when(alpha=0.5)}}, "not among the choices"),
        ({"metric": "f2"}, "Unknown metric"),
        ({"trials": 0}, "trials"),
        ({"select": "none", "search": "optuna"}, "from the test stream"),
        ({"select": "none", "early_stopping": True}, "from the test stream"),
        ({"split": "ood_validation"}, "the rows that chose it"),
        ({"unlabelled": "rows.csv"}, "needs `select: label_free`"),
        ({"space": {"backbone_lr": [0.1]}, "early_stopping": True}, "one trained model"),
        ({"select": "label_free", "label_delay": 100}, "has no labels"),
    ],
)
def test_a_bad_tuner_is_refused_with_the_cause(tuner, changes, cause):
    with pytest.raises(TabtideError, match=cause):
        tuner(**changes)
