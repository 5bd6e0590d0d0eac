"""`tabtide predict --address`: the same results on actors as in one process."""

from pathlib import Path

import joblib
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import tabtide
from bookings import linear_model, month
from grids import family, kill, titled
from tabtide.cluster.scoring import ActorStreams

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("private_ray")]
OPTIONS = ["--id", "id", "--by", "shop", "--estimator", "linear.joblib"]


@pytest.fixture
def linear(cli, monkeypatch):
    """A saved model, a folder of three shards with two large keys and a small one, and `local`."""
    monkeypatch.setattr("tabtide.deployment.table_predictor.PIECE_ROWS", 500)
    model = linear_model()
    model.save("model")
    joblib.dump(model.backbone.estimator, "linear.joblib")
    Path("shards").mkdir()
    for number in (1, 2, 3):
        shops = [
            month(number, 300),
            month(number, 250, (0.9, 0.1), "b"),
            month(number, 9, shop="c"),
        ]
        pd.concat(shops).sample(frac=1, random_state=0).to_parquet(
            f"shards/{number}.parquet", index=False
        )
    cli("predict", "model", "shards", "--out", "local.csv", "--state", "local", *OPTIONS)
    return model


def assert_same_as_local(model):
    assert Path("out.csv").read_text() == Path("local.csv").read_text()
    local, cluster = tabtide.deploy(model, "local"), tabtide.deploy(model, "state")
    assert_frame_equal(cluster.history(), local.history(), check_exact=True)
    later = pd.concat([month(4, 50), month(4, 50, shop="b"), month(4, 5, shop="c")])
    assert_frame_equal(cluster.step(later), local.step(later), check_exact=True)


def test_actors_that_are_killed_between_pieces_lose_and_repeat_nothing(cli, linear, monkeypatch):
    run, actors_before_piece = ActorStreams.run, []

    def kill_an_actor_once(streams, work, entry):
        actors = titled(family(), "StreamActor")
        actors_before_piece.append(len(actors))
        if len(actors_before_piece) == 3:
            kill(actors[:1])
        return run(streams, work, entry)

    monkeypatch.setattr(ActorStreams, "run", kill_an_actor_once)
    where = ["--out", "out.csv", "--state", "state", "--address", "auto"]
    cli("predict", "model", "shards", *where, *OPTIONS)
    assert actors_before_piece == [0, 2, 2, 2]
    assert_same_as_local(linear)


def test_a_folder_on_s3_gives_the_same_results(cli, linear, s3):
    for shard in Path("shards").iterdir():
        s3.upload_file(str(shard), f"my data/shards/{shard.name}")
    where = ["--out", "out.csv", "--state", "state", "--address", "auto"]
    said = cli("predict", "model", f"s3://{s3.name}/nothing", *where, *OPTIONS, fails=True)
    assert "does not exist" in said
    cli("predict", "model", f"s3://{s3.name}/my data/shards/", *where, *OPTIONS)
    assert_same_as_local(linear)
