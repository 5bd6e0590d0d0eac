"""The specs that ship in `jobs`."""

import math

import pytest

from tables import make_table
from tabtide.data.tasks import shift_task
from tabtide.experiments.plan import check_size, plan
from tabtide.experiments.spec import Spec, read_spec
from tabtide.methods import METHODS
from tabtide.package_files import shipped

PAPER_TASKS = {"heloc", "voting", "diabetes", "assistments", "readmission", "lead"}


def job(name):
    return Spec.parse(read_spec("jobs", name))


@pytest.fixture(scope="module")
def task():
    table = make_table(300)
    return shift_task("made_up", table, "y", table.index >= 200)


@pytest.mark.parametrize("name", shipped("jobs"))
def test_every_job_says_what_it_is_and_plans_a_run_for_each_entry(name, task):
    spec = job(name)
    assert {"title", "description"} <= spec.model_fields_set
    check_size(spec)
    entries = [spec.backbones, spec.methods, spec.imputers, spec.streams, spec.seeds]
    runs = plan(spec, task)
    distinct = {(r.model_key, str(r.method), str(r.options), r.stream) for r in runs}
    assert len(distinct) * len(spec.imputers) == math.prod(map(len, entries))


@pytest.mark.parametrize("name", ["ot3a", "ot3a-ablation", "ot3a-backbones"])
def test_the_papers_jobs_show_both_readings_on_its_tasks_and_its_training(name):
    spec = job(name)
    assert set(spec.tasks) == PAPER_TASKS
    assert {"source", "ot3a", "ot3a_printed"} <= {method["name"] for method in spec.methods}
    assert not any(backbone["masking"] or backbone["averaging"] for backbone in spec.backbones)
    assert len(spec.seeds) == 3


def test_the_papers_baselines_have_the_settings_of_its_appendix():
    methods = {method["name"]: method for method in job("ot3a").methods}
    episodic = {name: (m["lr"], m["steps"]) for name, m in methods.items() if m.get("episodic")}
    assert episodic == {
        "pl": (1e-4, 1),
        "tent": (1e-4, 1),
        "sar": (1e-3, 1),
        "ttt": (1e-5, 10),
        "eata": (1e-5, 10),
    }
    assert methods["ods"]["lr"] == 0
    assert job("ot3a-backbones").methods == job("ot3a").methods


def test_the_leaderboard_has_every_method_with_its_defaults():
    listed = [{**m, "label": None, "objective": None} for m in job("leaderboard").methods]
    for name in set(METHODS) - {"retrain", "online_platt"}:  # these need labels
        assert {
            **METHODS.describe(METHODS.create(name)),
            "label": None,
            "objective": None,
        } in listed
