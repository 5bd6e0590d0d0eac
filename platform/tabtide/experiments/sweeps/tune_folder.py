"""The folder of a sweep's Tune experiment, and whether that experiment may be resumed."""

import shutil
import socket
from importlib.metadata import version
from pathlib import Path

from tabtide import storage
from tabtide.errors import TabtideError
from tabtide.experiments.output_folder import MARK
from tabtide.experiments.sweeps.trial_runner import TrialRunner

NAME = "tune"


class TuneFolder:
    """An experiment is resumed only if all that it depends on is unchanged.

    Tune's state is pickled. The host and the path are therefore part of the comparison, so that
    the state in a folder from elsewhere is never read. A new experiment reuses its runs instead.
    """

    def __init__(self, out: Path, runner: TrialRunner, actors: int) -> None:
        self.path = out.resolve() / NAME
        self._key_file = out / MARK / "tune.json"
        if self.path.exists() and not self._key_file.exists():
            raise TabtideError(f"{out} has {NAME!r}, not from tabtide. Choose another folder.")
        spec = runner.spec
        runs = []
        for entry in spec.methods:
            runs += [stream.run.with_method(entry, spec).key for stream in runner.streams]
        settings = spec.model_dump(mode="json", exclude={"provenance"})
        origin = (socket.gethostname(), self.path, version("ray"))
        self._key = storage.digest(settings, runs, actors, origin)

    def can_resume(self) -> bool:
        """Whether the folder holds this sweep's experiment, which got as far as saving trials."""
        same = self._key_file.exists() and storage.read_json(self._key_file) == self._key
        return same and any(self.path.glob("experiment_state-*.json"))

    def start_anew(self) -> None:
        """Make room for a new experiment. The scores of the old one remain in `runs`."""
        shutil.rmtree(self.path, ignore_errors=True)
        storage.write_json(self._key_file, self._key)

    def forbid_resuming(self) -> None:
        """Have the next command start anew, which tries the failed trials again."""
        storage.write_json(self._key_file, None)
