"""Interrupt an action at each of its steps in turn, each time in a fresh copy of its folder.

A step is any call that changes the folder's files, seen through Python's audit hooks.
"""

import errno
import itertools
import os
import shutil
import signal
import sys

from hvti_assets.errors import HvtiError
from tests.support.accounts import Killed, in_child

CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "os.chown", "os.link"}


def copy_with_owners(root, copy):
    shutil.copytree(root, copy)
    for path in (root, *root.rglob("*")):
        os.chown(copy / path.relative_to(root), path.stat().st_uid, path.stat().st_gid)
    return copy


def interrupted_copies(root, act, how="kill", account=None, via=None):
    """Yield a copy of `root` for each step, in which `act(copy)` was interrupted just before it.

    `how` is "kill", or "error" for a full disk. `via` is a mount through which to reach the copy.
    """
    for step in itertools.count():
        copy = copy_with_owners(root, root.with_name(f"{root.name}-{step}"))
        outcome = in_child(
            run_until, step, (via or copy.parent) / copy.name, act, how, account=account
        )
        if outcome == "finished":
            return
        assert outcome == (Killed(signal.SIGKILL) if how == "kill" else "interrupted"), step
        yield copy
        shutil.rmtree(copy)


def run_until(step, root, act, how):
    steps = itertools.count()

    def hook(event, arguments):
        writes = event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if writes and str(arguments[0]).startswith(str(root)) and next(steps) == step:
            if how == "pause":
                os.kill(os.getpid(), signal.SIGSTOP)
                return
            if how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, "No space left on device")

    sys.addaudithook(hook)
    try:
        act(root)
    except HvtiError as error:
        assert "No space left" in str(error), error
    return "interrupted" if next(steps) > step else "finished"
