import json

import numpy as np
import pytest
import torch

import tabtide
from tables import make_table
from tabtide import storage
from tabtide.storage import serialisation


def test_a_tree_comes_back_as_it_was():
    tree = {"a": [np.arange(3), (1.5, None)], 7: {"t": torch.ones(2, 2).T}, "big": 2**100}
    back = serialisation.unpack(serialisation.pack(tree))
    assert back["a"][0].tolist() == [0, 1, 2]
    assert (back["a"][1], back["big"]) == ((1.5, None), 2**100)
    assert torch.equal(back[7]["t"], torch.ones(2, 2))


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "file.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), storage.atomic(path) as draft:
        draft.write_text("ne")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file.txt", "old")]


def test_an_interrupted_save_keeps_the_last_one(model, tmp_path, monkeypatch):
    adapter = tabtide.adapt(model, "ot3a")
    adapter.save(tmp_path)
    before = set(tmp_path.rglob("*"))
    adapter.step(make_table(100))

    def full_disk(folder):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(model.backbone, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        adapter.save(tmp_path)
    assert tabtide.load(tmp_path).rows_seen == 0
    assert set(tmp_path.rglob("*")) == before


def test_saving_leaves_other_files_alone(model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    model.save(tmp_path)
    model.save(tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert len(list(tmp_path.iterdir())) == 3
    with pytest.raises(tabtide.TabtideError, match="holds a saved model"):
        tabtide.adapt(model).save(tmp_path)


@pytest.mark.parametrize("name", ["weights.safetensors", "model.json", "tabtide.json"])
def test_a_truncated_file_is_refused_by_name(model, tmp_path, name):
    model.save(tmp_path)
    file = next(tmp_path.rglob(name))
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(tabtide.TabtideError, match=name):
        tabtide.load(tmp_path)


def test_a_newer_format_is_refused(model, tmp_path):
    model.save(tmp_path)
    manifest = json.loads((tmp_path / "tabtide.json").read_text())
    (tmp_path / "tabtide.json").write_text(json.dumps(manifest | {"format": 99}))
    with pytest.raises(tabtide.TabtideError, match=r"format 99.*Upgrade"):
        tabtide.load(tmp_path)


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(tabtide.TabtideError, match="not a saved model"):
        tabtide.load(tmp_path)


def test_only_data_is_stored(model, tmp_path):
    tabtide.adapt(model).save(tmp_path)
    suffixes = {file.suffix for file in tmp_path.rglob("*") if file.is_file()}
    assert suffixes == {".json", ".safetensors"}
