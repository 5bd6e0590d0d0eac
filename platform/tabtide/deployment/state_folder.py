"""A state folder: a saved adapter, and beside it the database of all that has happened since.

The saved adapter holds the one copy of the model, and is the starting point. Any saved adapter can
therefore become a state folder. One that is later saved over it is recorded as an entry.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tabtide import storage
from tabtide.adapter import Adapter
from tabtide.data.rows import Rows
from tabtide.deployment import settings as settings_rules
from tabtide.deployment.database import FILE_NAME, SHARED, Database
from tabtide.deployment.settings import COLUMNS, FIXED, SET_ONCE, Settings
from tabtide.deployment.streams import restore_stream
from tabtide.errors import TabtideError
from tabtide.models.devices import place
from tabtide.models.model import Model

_PROBE_ROWS = 64


class StateFolder:
    """Gives one thread of one process at a time a transaction on a state folder.

    Args:
        path: The folder. If it holds no state, the first commit creates one.
        model: The deployed model, which must be the one that the folder holds. Without it the
            folder's own is read, which is enough for `undo`.
        asked: The settings that the caller has given.
    """

    def __init__(self, path: Path, model: Model | None, asked: Settings) -> None:
        self.path = path
        self.model = model or read_model(path)
        self.asked = asked
        self._checked_contents = None if model else _contents_name(path)
        if (path / storage.MANIFEST).exists():
            self._check_model()
        else:
            settings_rules.resolve(self.model, asked)
            path.mkdir(parents=True, exist_ok=True)
        self.database = Database(path)
        self.thread_lock = threading.RLock()

    @contextmanager
    def transaction(self) -> Iterator[bool]:
        """Wait for the folder's lock, and commit the block's changes whole or not at all.

        Yields whether an adapter has been saved into the folder since the last transaction.
        """
        with self.thread_lock, storage.lock(self.path / ".lock"), self.database.transaction():
            if (self.path / storage.MANIFEST).exists():
                self._check_model()
                is_new = self._checked_contents != self.database.read_property("contents")
                if is_new:
                    storage.load(self.path, self._adopt_saved_adapter)
                yield is_new
            else:
                with self._creating():
                    yield True

    def settings(self) -> Settings:
        """The remembered settings with the asked ones applied. Call it in a transaction."""
        latest = self.database.entries(limit=1)[0]
        kept = latest.settings
        if latest.number == 0:  # while the state is unused, a misspelt column can be corrected
            kept |= {name: self.asked[name] for name in COLUMNS if name in self.asked}
        return settings_rules.merge(self.model, kept, self.asked, self.path)

    def columns(self) -> dict[str, str | None]:
        """The names of the `id`, `time` and `by` columns, as asked or else as remembered."""
        with self.thread_lock:
            latest = None if self.database.is_empty else self.database.latest_entry()
        settings = (latest.settings if latest else {}) | self.asked
        return {name: settings.get(name) for name in COLUMNS}

    def undo(self, count: int) -> list[str]:
        """Delete the latest entries, and describe each of them."""
        with self.transaction():
            entries = [entry for entry in self.database.entries(count) if entry.can_undo]
            if len(entries) < count:
                left = f"only {len(entries)} of its tables" if entries else "nothing"
                raise TabtideError(f"In {self.path}, {left} can be undone. It is unchanged.")
            self.database.delete_entries_from(entries[-1].number)
        return [entry.describe() for entry in entries]

    @contextmanager
    def _creating(self) -> Iterator[None]:
        """Start the database, and save the model only if the first call succeeds."""
        if self.database.latest_entry():
            raise TabtideError(f"{self.path} is damaged: it has no {storage.MANIFEST}.")
        lasting = {name: self.asked[name] for name in (*FIXED, *SET_ONCE) if name in self.asked}
        settings = settings_rules.resolve(self.model, lasting)
        adapter = settings_rules.new_adapter(self.model, settings)
        entry = self.database.add_entry("adapter", "", settings)
        self.database.write_snapshot(SHARED, entry, adapter.snapshot())
        yield
        adapter.save(self.path)
        self._checked_contents = _contents_name(self.path)
        self.database.write_property("contents", self._checked_contents)
        self.database.write_property("origin", _origin(adapter))

    def _check_model(self) -> None:
        contents = _contents_name(self.path)
        if contents != self._checked_contents:
            if not _same_model(self.model, read_model(self.path)):
                raise TabtideError(
                    f"{self.path} was adapted from another model. Give a new --state."
                )
            self._checked_contents = contents

    def _adopt_saved_adapter(self, kind: str, contents: Path) -> None:
        """Go on from a saved adapter that the database has not met."""
        database = self.database
        adapter = Adapter.read(contents, self.model)
        latest = database.latest_entry()
        if latest and _origin(adapter) != database.read_property("origin"):
            raise TabtideError(
                f"An adapter with another model or method was saved over {self.path}. To start "
                f"anew from it, move the earlier history, {database.path}, out of the folder."
            )
        database.write_property("contents", contents.name)
        database.write_property("origin", _origin(adapter))
        columns = {name: latest.settings[name] if latest else None for name in COLUMNS}
        settings = adapter.settings | columns
        if latest is None:
            self._start_from(adapter, settings)
        elif (adapter.snapshot(), settings) != (database.snapshot(SHARED), latest.settings):
            entry = database.add_entry("adapter", "", settings)
            database.write_snapshot(SHARED, entry, adapter.snapshot())

    def _start_from(self, adapter: Adapter, settings: Settings) -> None:
        """Write the starting point. In format 1, a state also had the digests of its tables."""
        seen = json.loads(adapter.attachments.get("seen.json", b"[]"))
        before_last = adapter.attachments.get("before-last.safetensors")
        steps = [(adapter.snapshot(), seen)]
        if seen and before_last:
            steps = [(before_last, seen[:-1]), (adapter.snapshot(), seen[-1:])]
        for position, (snapshot, digests) in enumerate(steps):
            entry = self.database.add_entry("rows" if position else "adapter", "", settings)
            self.database.write_snapshot(SHARED, entry, snapshot)
            for digest in digests:
                self.database.add_seen_table(digest, entry)


def read_model(path: Path) -> Model:
    """The model of a state folder. A wrapped one comes without its estimator."""

    def read(kind: str, contents: Path) -> Model:
        if kind != "adapter":
            raise TabtideError(f"{path} holds a model. The state needs a folder of its own.")
        return Model.read(contents)

    return storage.load(path, read)


def open_model(path: Path, estimator: Any, device: str | None) -> Model:
    """The model of a state folder, ready to predict."""
    model = read_model(path)
    model.backbone.attach(estimator)
    place(model.backbone, device)
    return model


def is_state_folder(path: Path) -> bool:
    """Whether a folder holds a saved adapter, with or without a history."""
    manifest = path / storage.MANIFEST
    return manifest.is_file() and storage.read_json(manifest).get("kind") == "adapter"


def latest_adapter(saved: Adapter, path: Path) -> Adapter:
    """The adapter that was saved in a folder, with all that a deployment there has learnt since.

    With `by`, this is the stream that all keys share.
    """
    if not (path / FILE_NAME).exists():
        return saved
    with closing(Database(path)) as database, database.transaction(write=False):
        if database.is_empty or database.read_property("contents") != _contents_name(path):
            return saved
        adapter = settings_rules.new_adapter(saved.model, database.settings())
        restore_stream(adapter, database, SHARED)
    return adapter


def _contents_name(path: Path) -> str:
    """The name of the saved adapter's subfolder, which is new with each save."""
    return storage.read_json(path / storage.MANIFEST).get("contents", "")


def _origin(adapter: Adapter) -> str:
    """A digest of what an adapter must have in common with a history to continue it."""
    model, settings = adapter.model, adapter.settings
    features = [(feature.name, feature.mean) for feature in model.schema.features]
    return storage.digest(features, model.classes, settings["method"]["name"])


def _same_model(given: Model, stored: Model) -> bool:
    """Whether two models are one, going by their schemas and their scores for made-up rows."""
    if (given.schema.model_dump(), given.target.model_dump()) != (
        stored.schema.model_dump(),
        stored.target.model_dump(),
    ):
        return False
    try:
        stored.backbone.attach(getattr(given.backbone, "estimator", None))
    except TabtideError:
        return False
    if not stored.backbone.trainable:
        return True  # `attach` has compared the estimator with its fingerprint
    random = np.random.default_rng(0)
    cells: list[np.ndarray] = []
    for feature in given.schema.features:
        if feature.levels:
            cells.append(random.integers(feature.levels, size=_PROBE_ROWS))
        else:
            cells.append(feature.mean + feature.scale * random.uniform(-1, 1, _PROBE_ROWS))
    probe = Rows(given.schema, np.column_stack(cells).astype(float))
    return np.allclose(given.scores(probe), stored.scores(probe), atol=1e-4)
