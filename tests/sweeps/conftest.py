import pytest

from tables import make_table
from tabtide.experiments.sweeps.spec import SweepSpec


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """The keys of a small tuner: a table whose class mix shifts, and a store of models."""
    folder = tmp_path_factory.mktemp("sweeps")
    make_table(1500).to_parquet(folder / "source.parquet")
    make_table(3000, (0.5, 0.5), shift=0.3, seed=1).to_parquet(folder / "target.parquet")
    task = {"table": str(folder / "source.parquet"), "target": "y", "name": "made_up"}
    return {
        "tasks": [task | {"split": {"file": str(folder / "target.parquet")}}],
        "backbones": [{"name": "mlp", "width": 16, "epochs": 3}],
        "models": str(folder / "models"),
        "batch_size": 64,
        "space": {"alpha": [0.2, 0.8], "tau_p": [0.1, 0.9]},
    }


@pytest.fixture(scope="session")
def tuner(keys):
    """Makes the small tuner, with some keys changed."""
    return lambda **changes: SweepSpec.parse(keys | changes)
