"""An output folder as a zip file in base64, which the job behind `tabtide fetch` prints."""

import base64
import sys
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from zipfile import ZIP_DEFLATED, ZipFile

from tabtide.experiments.output_folder import MARK, kept_files
from tabtide.experiments.remote_folder import RemoteFolder

_DELIMITER = "-----tabtide results-----"


def print_folder(location: str) -> None:
    """Print the results at a path or an s3:// URI."""
    with TemporaryDirectory() as scratch, TemporaryFile() as zipped:
        folder = Path(scratch if "://" in location else location)
        if "://" in location:
            RemoteFolder(location, folder).pull()
        if not (folder / MARK).is_dir():
            sys.exit(f"{location} holds no results.")
        with ZipFile(zipped, "w", ZIP_DEFLATED) as archive:
            for file in kept_files(folder):
                with suppress(FileNotFoundError):  # the job may still be running
                    archive.write(file, file.relative_to(folder))
        zipped.seek(0)
        print(_DELIMITER, flush=True)
        base64.encode(zipped, sys.stdout.buffer)
        print(_DELIMITER, flush=True)


def extract(output: str, out: Path) -> None:
    """Write the files that `print_folder` printed into a folder."""
    with ZipFile(BytesIO(base64.b64decode(output.split(_DELIMITER)[1]))) as archive:
        archive.extractall(out)


if __name__ == "__main__":
    print_folder(sys.argv[1])
