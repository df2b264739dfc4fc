"""Patient values stay out of $TMPDIR, and out of the errors about a study's settings."""

import os
import signal
import tempfile

import pytest

import hvti_assets as hvti
from hvti_assets.files.staging import private_folder
from hvti_assets.registering import gate
from tests.support.accounts import Killed, in_child
from tests.support.studies import command, make_study, rebuild

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_during_a_review_leaves_no_table_behind(tmp_path, temporary, monkeypatch, number):
    study = hvti.open_study(make_study(tmp_path / "study"))
    study.register()
    rebuild(study.root)

    def send(*_, **__):
        assert list(temporary.rglob("*.parquet"))
        os.kill(os.getpid(), number)

    def review():
        for ending in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(ending, signal.SIG_DFL)  # A background job ignores SIGHUP.
        study.review("built")

    monkeypatch.setattr(gate, "compare", send)
    assert in_child(review) == Killed(number)
    if number == signal.SIGKILL:
        (left,) = temporary.iterdir()
        assert left.stat().st_mode & 0o777 == 0o700
        command("status", "--study", study.root)
    assert list(temporary.iterdir()) == []


def test_a_folder_in_use_and_a_programs_own_handler_are_left_alone(temporary, request):
    before = signal.signal(signal.SIGTERM, print)
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, before))
    with private_folder() as first, private_folder():
        assert first.is_dir() and signal.getsignal(signal.SIGTERM) is print
    assert list(temporary.iterdir()) == []


RULES = [
    "pid %in% c(1, 7005678, 7005678)",
    "pid %in% c(1, 7005678, 7005678, 2)",
    "pid %in% c(1, 7005678)",
    "pid %in% c(1, 7005678: 7005680)",
    "pid %in% c(1, Zqx, Zqx, 2)",
    'pid %in% c("a", "Zqx", "Zqx", "b")',
    "pid in ('a', 'Zqx: 7005678')",
    "*7005678",
    "!7005678",
    "!!int Zqx",
    "!!bool Zqx",
    '"Zqx" == pid',
    "[7005678, Zqx]",
]
PLACES = [
    "analysis_sets: {{a: {{id: pid, vars: pid, exclude: [{{reason: r, when: {}}}]}}}}",
    "pipeline: {{datasets: {{built: {{checks: [{{name: c, must: {}}}]}}}}}}",
    "pipeline: {{derived: {{d: {{sql: select * from built where {}}}}}}}",
    "pipeline: {{derived: {{d: select * from built where {}}}}}",
]


@pytest.mark.parametrize("place", PLACES)
def test_the_rest_of_an_unquoted_rule_is_never_quoted(tmp_path, place):
    study = hvti.open_study(make_study(tmp_path))
    study.register()
    for rule in RULES:
        settings = f"study: s\nbuilt: built.sas7bdat\n{place.format(rule)}\n"
        (tmp_path / "_study.yml").write_text(settings)
        with pytest.raises(hvti.HvtiError) as raised:
            study.register()
            study.cut()
            rebuild(tmp_path)
            study.register()
        assert "7005678" not in str(raised.value) and "zqx" not in str(raised.value).lower(), rule
