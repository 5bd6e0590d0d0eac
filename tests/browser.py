"""Open a page in headless Chromium, with no network."""

import os
import shutil
import subprocess

import pytest

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom --enable-logging=stderr"
)


def rendered(page, folder):
    """The page's HTML after its scripts have run, from a copy that stands alone in `folder`."""
    browser = shutil.which("chromium")
    if not browser:
        pytest.skip("chromium is not on PATH")
    alone = shutil.copy(page, folder)
    flags = [*FLAGS.split(), f"--user-data-dir={folder / 'profile'}"]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    done = subprocess.run([browser, *flags, f"file://{alone}"], capture_output=True, text=True)
    assert "CONSOLE" not in done.stderr  # no script error, and no request that the page blocked
    return done.stdout
