"""The job behind `tabtide fetch`: it offers an output folder among the head's logs, as a zip."""

import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import ray

from tabtide.errors import TabtideError

READY = "Ready: "
SECONDS = 3600
"""How long the zip stays, if the client never stops this job."""


def offer(location: str) -> None:
    """Write the zip, print its name, and remove it when the job is stopped."""
    from tabtide.experiments.output_folder import MARK, kept_files
    from tabtide.experiments.remote_folder import RemoteFolder

    session: Any = ray.init("auto")
    logs = Path(session["session_dir"], "logs")
    ray.shutdown()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with TemporaryDirectory() as scratch, NamedTemporaryFile(suffix=".zip", dir=logs) as offered:
        folder = Path(scratch if "://" in location else location)
        if "://" in location:
            RemoteFolder(location, folder).pull()
        if not (folder / MARK).is_dir():
            raise TabtideError(f"{location} holds no results.")
        with ZipFile(offered, "w", ZIP_DEFLATED, compresslevel=1) as archive:
            for file in kept_files(folder):
                with suppress(FileNotFoundError):  # the job may still be running
                    archive.write(file, file.relative_to(folder))
        offered.flush()
        print(READY + Path(offered.name).name, flush=True)
        time.sleep(SECONDS)


if __name__ == "__main__":
    offer(sys.argv[1])
