import pytest

from tabtide import TabtideError
from tabtide.experiments.plan import check_size
from tabtide.experiments.spec import Spec, read_spec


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
