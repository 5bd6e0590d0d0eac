from pathlib import Path

import pytest

from tabtide import TabtideError
from tabtide.cluster.bundle import Bundle
from tabtide.experiments.plan import check_size
from tabtide.experiments.spec import Spec, read_spec, resolve
from tabtide.methods import METHODS
from tabtide.storage import write_bytes, write_yaml


def parse(*overrides):
    return Spec.parse(read_spec("jobs", "quickstart", overrides))


def test_overrides_replace_keys_and_one_value_is_a_list_of_one():
    spec = parse("seeds=4", "streams=[file,runs]", "methods=[{name: ot3a, alpha: 0.8, lr: 1e-4}]")
    assert (spec.seeds, spec.streams) == ([4], ["file", "runs"])
    assert {"alpha": 0.8, "lr": 1e-4, "tau_p": 0.25}.items() <= spec.methods[0].items()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=[1]", "Did you mean 'seeds'"),
        ("methods=[ot3b]", "Did you mean 'ot3a'"),
        ("methods=[{name: ot3a, alhpa: 0.5}]", "Did you mean 'alpha'"),
        ("methods=[{name: ot3a, alpha: 1}]", "singular"),
        ("methods=[{alpha: 0.5}]", "needs a `name`"),
        ("methods=[{name: ot3a, label: a}, {name: tent, label: a}]", "called 'a'"),
        ("methods=[source, {name: tent, label: source}]", "called 'source'"),
        ("backbones=[{name: mlp, label: a}, {name: lightgbm, label: a}]", "called 'a'"),
        ("tasks=[readmision]", "Did you mean 'readmission'"),
        ("streams=[sorted]", "'shuffled'"),
        ("batch_size=0", "batch_size"),
        ("seeds=[", "not valid YAML"),
        ("seeds", "KEY=VALUE"),
    ],
)
def test_a_mistake_is_named(override, message):
    with pytest.raises(TabtideError, match=message):
        parse(override)


def test_commas_make_a_list_and_any_text_is_a_name():
    spec = parse("seeds=0,1, 2", "methods=source,auto", "decrements=0,0.4", "title=Exp: one")
    assert (spec.seeds, spec.decrements, spec.title) == ([0, 1, 2], [0, 0.4], "Exp: one")
    assert [method["name"] for method in spec.methods] == ["source", "auto"]
    spec = Spec.parse({"tasks": "iris", "title": 2024, "methods": {"name": "auto", "label": 1}})
    assert (spec.title, spec.methods[0]["label"]) == ("2024", "1")


def test_a_shipped_description_goes_with_its_tasks():
    assert "randhie" in parse("seeds=0").description
    assert not parse("tasks=wine").description
    assert parse("description=mine", "tasks=wine").description == "mine"


def test_a_bad_option_of_an_entry_is_worded():
    with pytest.raises(TabtideError, match="auto: objective"):
        resolve(METHODS, {"name": "auto", "objective": "speed"})


def test_paths_start_from_the_spec_and_on_the_command_line_from_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    home = Path.cwd() / "project"
    write_bytes(home / "held.csv", b"")
    task = {"table": "a.csv", "target": "y", "types": {"file": "category"}}
    second = {"table": "../b.csv", "split": {"file": "c.csv"}, "validation": "day"}
    tasks = [task | {"validation": "held.csv"}, task | second]
    write_yaml(home / "job.yaml", {"tasks": tasks, "description": "held.csv"})
    spec = Spec.parse(read_spec("jobs", "project/job.yaml", ["models=store"]))
    a, b = spec.tasks
    assert (a.table, a.validation) == (home / "a.csv", str(home / "held.csv"))
    assert (b.table, b.split.file, b.validation) == (home.parent / "b.csv", home / "c.csv", "day")
    assert (spec.models, spec.description) == (home.parent / "store", "held.csv")


def test_a_job_takes_along_the_files_beside_its_spec_and_misses_one_that_is_not(tmp_path):
    for name in ("a.csv", "held.csv", "store/model"):
        write_bytes(tmp_path / name, b"")
    task = {"table": "a.csv", "validation": "held.csv"}
    write_yaml(path := tmp_path / "job.yaml", {"tasks": task, "models": "store"})
    bundle = Bundle()
    sent = bundle.relocate(read_spec("jobs", str(path)))
    assert sent["tasks"] == {"table": "files/0/a.csv", "validation": "files/1/held.csv"}
    assert len(bundle.places) == 2
    (tmp_path / "a.csv").unlink()
    with pytest.raises(TabtideError, match=r"a\.csv does not exist"):
        bundle.relocate(read_spec("jobs", str(path)))


def test_run_points_a_tuner_to_sweep(cli):
    write_yaml(Path("tuner.yaml"), {"tasks": "iris", "space": {"alpha": [0.1]}})
    printed = cli("run", "tuner.yaml", "--local", "--out", "out", fails=True)
    assert "tabtide sweep tuner.yaml" in printed


def test_a_key_given_twice_is_refused(tmp_path):
    (path := tmp_path / "job.yaml").write_text("tasks: [randhie]\nseeds: [0]\nseeds: [1]\n")
    with pytest.raises(TabtideError, match="seeds"):
        read_spec("jobs", str(path))


def test_an_unknown_job_gets_the_nearest_name():
    with pytest.raises(TabtideError, match="'quickstart'"):
        read_spec("jobs", "quikstart")


def test_a_huge_grid_is_refused():
    spec = Spec.parse({"tasks": ["randhie"], "seeds": list(range(60_000))})
    with pytest.raises(TabtideError, match="120,000 runs"):
        check_size(spec)
