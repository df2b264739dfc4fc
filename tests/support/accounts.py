"""Run a function in a forked child, as another Unix account if one is given.

The accounts are only numbers, and the machine need not know them. The interpreter may lie where
they cannot read, so whatever the function imports must have been imported before.
"""

import os
import pickle
import signal
import traceback
from typing import NamedTuple

import pytest

TEAM, OUTSIDE = 61000, 61009


class Account(NamedTuple):
    uid: int
    groups: tuple[int, ...]
    umask: int = 0o027


ALICE = Account(61001, (TEAM, OUTSIDE))
BOB = Account(61002, (TEAM,))
STRANGER = Account(61003, ())

IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
needs_accounts = pytest.mark.skipif(not IS_ROOT, reason="only root can act as other accounts")


class Killed(NamedTuple):
    signal: int


def in_child(function, *arguments, account=None):
    """Return the function's result, or `Killed`. If it raises, fail with its traceback."""
    return result_of(*start_child(function, *arguments, account=account))


def start_child(function, *arguments, account=None):
    """Return the child's id, and the pipe by which it will answer."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # An earlier Dagster run leaves its own.
            signal.alarm(120)
            with os.fdopen(writing, "wb") as pipe:
                pickle.dump(_outcome(function, arguments, account), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    return child, reading


def result_of(child, reading):
    with os.fdopen(reading, "rb") as pipe:
        sent = pipe.read()
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) < 0:
        return Killed(-status)
    result, failure = pickle.loads(sent)
    assert failure is None, failure
    return result


def _outcome(function, arguments, account):
    try:
        if account:
            os.setgroups(account.groups)
            os.setgid(account.uid)
            os.setuid(account.uid)
            os.umask(account.umask)
        return function(*arguments), None
    except BaseException:
        return None, traceback.format_exc()


def give_to_team(root):
    """Make a tree Alice's and her team's, in folders that are 0770 and not setgid."""
    for path in (root, *root.rglob("*")):
        if IS_ROOT:
            os.chown(path, ALICE.uid, TEAM)
        path.chmod(0o770 if path.is_dir() else 0o660 if path.suffix == ".lock" else 0o640)
    return root
