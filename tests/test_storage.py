import errno
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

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
    assert len(list(tmp_path.iterdir())) == 4  # with the manifest, the contents and the lock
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
    suffixes = {
        file.suffix for file in tmp_path.rglob("*") if file.is_file() and file.stat().st_size
    }
    assert suffixes == {".json", ".safetensors"}


def test_a_saved_folder_has_one_set_of_permissions(model, tmp_path):
    model.save(tmp_path)
    modes = {file.stat().st_mode for file in tmp_path.rglob("*") if file.is_file()}
    assert len(modes) == 1


def test_a_replaced_file_keeps_its_permissions_and_its_link(tmp_path):
    private, link = tmp_path / "private.csv", tmp_path / "link.csv"
    private.touch(mode=0o600)
    link.symlink_to(private)
    storage.write_bytes(link, b"new")
    assert link.is_symlink()
    assert private.read_bytes() == b"new"
    assert private.stat().st_mode & 0o777 == 0o600


def test_only_one_of_two_writers_gets_a_new_file(tmp_path):
    path = tmp_path / "out.csv"
    with pytest.raises(FileExistsError), storage.atomic(path, overwrite=False) as draft:
        draft.write_text("second")
        path.write_text("first")
    assert path.read_text() == "first"


def test_a_full_disk_is_reported_with_the_name_of_the_file(tmp_path):
    with pytest.raises(OSError, match=r"No space.*out\.csv"), storage.atomic(tmp_path / "out.csv"):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_what_a_killed_save_left_is_removed_by_the_next(model, tmp_path):
    for name in ("tabtide-model-0123abcd", "model-20240101"):
        (tmp_path / name).mkdir()
    model.save(tmp_path)
    assert not (tmp_path / "tabtide-model-0123abcd").exists()
    assert (tmp_path / "model-20240101").exists()


class InterruptAt:
    """Raises KeyboardInterrupt at the given line, counted over all the code that a call runs."""

    def __init__(self, line=None):
        self.line, self.count = line, 0

    def __call__(self, frame, event, argument):
        self.count += 1
        if self.count == self.line:
            raise KeyboardInterrupt
        return self

    def run(self, call):
        before = sys.gettrace()
        sys.settrace(self)
        try:
            call()
        except KeyboardInterrupt:
            pass
        except OSError as error:  # `shutil.rmtree` can close a folder twice when it is interrupted
            assert error.errno == errno.EBADF
        finally:
            sys.settrace(before)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_nothing_is_lost_in_500_saves_that_are_interrupted_at_random(tmp_path):
    def save(number):
        def write(folder):
            for name in ("a", "b"):
                (folder / name).write_text(str(number))

        storage.save(tmp_path, "model", write)

    def read(kind, folder):
        return {int((folder / name).read_text()) for name in ("a", "b")}

    save(0)
    counter = InterruptAt()
    counter.run(partial(save, 0))
    last, completed = 0, 0
    for number, line in enumerate(np.random.default_rng(0).integers(1, counter.count, 500), 1):
        InterruptAt(line).run(partial(save, number))
        found = storage.load(tmp_path, read)
        assert found in ({last}, {number})
        completed += found == {number}
        (last,) = found
    assert 20 < completed < 480  # interrupts came both before and after the manifest's switch
    save(501)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_load_succeeds_while_another_thread_keeps_saving(model, tmp_path):
    model.save(tmp_path)
    table, done = make_table(5), threading.Event()

    def keep_saving():
        while not done.is_set():
            model.save(tmp_path)

    with ThreadPoolExecutor(2) as pool:
        savers = [pool.submit(keep_saving) for _ in range(2)]
        try:
            for _ in range(15):
                assert tabtide.load(tmp_path).predict(table).equals(model.predict(table))
        finally:
            done.set()
    assert [saver.result() for saver in savers] == [None, None]
