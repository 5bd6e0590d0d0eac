"""The slips that people make in the Python calls."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import tabtide
from tables import make_table

TABLE = make_table(200)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "seed: .* greater than or equal to 0"),
        ({"seed": None}, "seed: .* integer"),
        ({"validation": 0.2}, "`validation` is a table"),
        ({"validation": (TABLE, TABLE["y"])}, "`validation` is a table"),
        ({"validation": TABLE.drop(columns="age")}, "validation rows lack the columns 'age'"),
    ],
)
def test_train_names_a_bad_argument(options, message):
    with pytest.raises(tabtide.TabtideError, match=message):
        tabtide.train(TABLE, "y", **options)


def test_a_target_of_lists_is_refused():
    with pytest.raises(tabtide.TabtideError, match=r"column 'y', row 0.* not a single value"):
        tabtide.train(TABLE.assign(y=[[label] for label in TABLE["y"]]), "y")


def test_what_is_not_a_model_is_refused_with_the_way_to_one(model):
    for given in (LogisticRegression(), "model", tabtide.adapt(model)):
        with pytest.raises(tabtide.TabtideError, match=r"tabtide\.wrap"):
            tabtide.adapt(given)


def test_a_batch_size_below_one_is_refused(model):
    with pytest.raises(tabtide.TabtideError, match="batch_size"):
        tabtide.adapt(model).step(TABLE, batch_size=0)
    with pytest.raises(tabtide.TabtideError, match="batch_size"):
        tabtide.evaluate(model, TABLE, batch_size=0)


def test_a_method_is_a_name_or_a_mapping(model):
    assert tabtide.adapt(model, {"name": "ot3a", "alpha": 0.2}).method.alpha == 0.2
    assert tabtide.evaluate(model, TABLE, "auto").index.tolist() == ["source", "auto"]


def test_an_adapter_with_a_numpy_seed_is_saved(model, tmp_path):
    tabtide.adapt(model, seed=np.int64(3)).save(tmp_path)
    assert tabtide.load(tmp_path).seed == 3


def test_a_binary_column_is_no_obstacle(model):
    keyed = TABLE.assign(key=[bytes([0xFF, i]) * 2 + b"%d" % i for i in range(len(TABLE))])
    assert tabtide.train(keyed, "y", "mlp", epochs=1).schema.left_out == {"key": "id-like"}
    assert model.predict(keyed.drop(columns="colour")).attrs["absent"] == ["colour"]


def test_whole_numbers_that_never_recur_are_a_quantity():
    model = tabtide.train(TABLE[:16].assign(y=range(100, 260, 10)), "y", "mlp", epochs=1)
    assert repr(model).endswith("'y', regression)")
