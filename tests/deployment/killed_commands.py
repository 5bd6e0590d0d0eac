"""Run commands in two folders. In `killed`, each gets SIGKILL at random moments before it finishes.

The arguments are the commands. Each attempt is a fork of this process, which saves the imports.
"""

import os
import random
import shlex
import signal
import sys
import time

import lightgbm  # noqa: F401

import tabtide.api
import tabtide.cli
import tabtide.methods.auto.method

KILLS = 4


def run(folder, command, kill_after=None):
    """Whether the command was killed."""
    child = os.fork()
    if not child:
        os.chdir(folder)
        sys.argv = ["tabtide", *shlex.split(command)]
        try:
            tabtide.cli.main()
        except SystemExit as stop:
            os._exit(stop.code or 0)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL), command
    return status != 0


if __name__ == "__main__":
    random.seed(0)
    kills = 0
    for command in sys.argv[1:]:
        start = time.monotonic()
        run("whole", command)
        seconds = time.monotonic() - start
        for share in sorted(random.uniform(0.3, 1) for _ in range(KILLS)):
            kills += run("killed", command, share * seconds)
        run("killed", command)
    print(kills)
