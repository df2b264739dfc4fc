"""Run as a script: interrupt one command at each of its steps in turn, each in a fresh copy.

Arguments: the study, `register` or `cut`, and `kill` or `error`. A step is any call that changes
the study's files, seen through Python's audit hooks. Copy N is interrupted just before step N.
"""

import errno
import itertools
import os
import shutil
import signal
import sys

import hvti_assets as hvti
import hvti_assets.sources.sas.table

CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "os.chown"}


def interrupted(root, command, how, step):
    steps = itertools.count()

    def hook(event, arguments):
        writes = event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if writes and str(arguments[0]).startswith(root) and next(steps) == step:
            if how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, "No space left on device")

    sys.addaudithook(hook)
    try:
        getattr(hvti.open_study(root), command)()
    except hvti.HvtiError as error:
        assert "No space left" in str(error), error
    return next(steps) > step


def main(study, command, how):
    hvti.open_study(study)
    for step in itertools.count():
        copy = shutil.copytree(study, f"{study}-{step}")
        if not (child := os.fork()):
            os._exit(2 if interrupted(copy, command, how, step) else 0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == 0:
            return print(step)
        assert status == (-signal.SIGKILL if how == "kill" else 2), status
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
