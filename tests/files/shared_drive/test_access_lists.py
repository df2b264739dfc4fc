"""Access control lists, set with setfacl and judged by the kernel as other accounts."""

import errno
import os
import random
import subprocess

import pytest

import hvti_assets as hvti
from hvti_assets.files.access import Access, create_private
from tests.masters.master_site import Site
from tests.support.accounts import ALICE, BOB, OUTSIDE, STRANGER, TEAM, in_child, needs_accounts
from tests.support.needs import program
from tests.support.studies import command, make_study, rebuild

pytestmark = [needs_accounts, pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")]

PEOPLE = {"alice": ALICE, "bob": BOB, "stranger": STRANGER}


def setfacl(path, entries, *options):
    run = [program("setfacl"), *options, "-m", entries, path]
    done = subprocess.run(run, capture_output=True, text=True)
    if "not supported" in done.stderr:
        pytest.skip("this drive has no access lists")
    assert done.returncode == 0, done.stderr


def readers(paths):
    """Return, for each file, the names of those whom the kernel lets read it."""

    def may_read():
        return [os.access(path, os.R_OK) for path in paths]

    answers = {name: in_child(may_read, account=account) for name, account in PEOPLE.items()}
    return [" ".join(name for name in PEOPLE if answers[name][n]) for n in range(len(paths))]


def readers_of_data(folder):
    paths = [p for p in folder.rglob("*") if p.suffix in (".parquet", ".lst", ".xpt", ".arrow")]
    assert paths
    return set(readers(paths))


def exposed(study):
    return [row.message for row in study.verify() if "More readable" in row.message]


@pytest.fixture
def source(drive):
    derived = {"ages": {"sql": "select pid, age from built"}}
    path = make_study(drive / "study", pipeline={"derived": derived}) / "datasets/built.sas7bdat"
    os.chown(path, 0, TEAM)
    return path


def copy_everywhere(drive):
    study = hvti.open_study(drive / "study")
    notes = study.register("built").notes
    study.register()
    study.cut()
    notes += study.push(drive / "mirror").notes + study.export(drive / "export").notes
    notes += hvti.restore_study(drive / "restored", drive / "mirror").notes
    return study, notes


@pytest.mark.parametrize(
    ("mode", "entries", "expected"),
    [
        (0o644, f"u:{BOB.uid}:-", "alice stranger"),
        (0o640, f"u:{BOB.uid}:-", "alice"),
        (0o644, f"g:{OUTSIDE}:-", "alice bob stranger"),
        (0o600, f"u:{BOB.uid}:r", "bob"),
        (0o600, f"g:{OUTSIDE}:r", "alice"),
        (0o640, f"u:{STRANGER.uid}:r,m::-", ""),
    ],
)
def test_every_copy_has_the_readers_of_its_source(drive, source, mode, entries, expected):
    source.chmod(mode)
    setfacl(source, entries)
    assert readers([source]) == [expected]
    study, _ = copy_everywhere(drive)
    assert readers_of_data(drive) == {expected} and exposed(study) == []
    assert "Nothing needs to change" in command("permissions", "--study", study.root).stdout


def test_a_folders_default_list_opens_no_copy_and_may_close_one(drive, source):
    source.chmod(0o640)
    setfacl(drive, f"u:{STRANGER.uid}:rx", "-d")
    setfacl(source.parent, f"u:{STRANGER.uid}:rx,u:{BOB.uid}:-", "-d")
    copy_everywhere(drive)
    assert readers_of_data(drive) == {"alice"}


def test_a_list_that_closes_the_builds_folder_closes_the_snapshots(drive):
    site = Site(drive / "master")
    setfacl(site.builds, f"g:{TEAM}:-")
    for n in (3, 4):
        site.build(n=n, special=True)
        site.run()
    assert readers_of_data(site.out) == {"stranger"}


def test_verify_sees_a_list_that_came_later_and_permissions_follows_it(drive, source):
    study, _ = copy_everywhere(drive)
    setfacl(source, f"u:{BOB.uid}:-")
    assert "built_20261013.parquet" in exposed(study)[0]
    assert "another access list" in command("permissions", "--study", study.root).stdout
    study.push(drive / "mirror")
    assert readers_of_data(study.root) == readers_of_data(drive / "mirror") == {"alice stranger"}
    assert exposed(study) == []

    setfacl(study.path("built"), f"u:{BOB.uid}:r")
    assert exposed(study)
    setfacl(rebuild(study.root), f"u:{ALICE.uid}:-")  # A rebuilt file gives no reader back.
    command("permissions", "--study", study.root)
    assert "alice" not in " ".join(readers_of_data(study.root))


@pytest.mark.parametrize("has_lists", ["", "study"])
def test_where_a_list_cannot_be_kept_the_copy_is_closed_and_says_so(
    drive, source, monkeypatch, has_lists
):
    def setxattr(path, *arguments):
        if path.relative_to(drive).parts[0] != has_lists:
            raise OSError(errno.ENOTSUP, "Operation not supported")
        real(path, *arguments)

    setfacl(source, f"u:{BOB.uid}:-")
    real = os.setxattr
    monkeypatch.setattr(os, "setxattr", setxattr)
    _, notes = copy_everywhere(drive)
    said = " ".join(note for note in notes if "access list could not be given" in note)
    places = ["mirror", "export", "restored"] if has_lists else ["study"]
    assert [readers_of_data(drive / place) for place in places] == [{""}] * len(places)
    names = ["the mirror's", "built.xpt", "to built_2026"] if has_lists else ["the new file"]
    assert all(name in said for name in names)


def test_no_mixture_of_lists_gives_a_copy_a_reader_that_a_source_lacks(drive):
    rng, cases = random.Random(25), []
    names = [f"u:{account.uid}" for account in PEOPLE.values()] + [f"g:{TEAM}", f"g:{OUTSIDE}"]

    def scramble(path, right, *options):
        os.chown(path, 0, rng.choice([0, TEAM, OUTSIDE]))
        entries = [*rng.sample(names, rng.randrange(3)), "g:", "o:"]
        chosen = (f"{name}:{rng.choice([right, right, right, '-'])}" for name in entries)
        setfacl(path, ",".join(chosen), *options)

    for number in range(150):
        (inbox := drive / f"in{number}").mkdir()
        (out := drive / f"out{number}").mkdir()
        sources = [create_private(inbox / name) for name in "ab"]
        for path in sources:
            scramble(path, "r")
        scramble(inbox, "rx")
        scramble(out, "r", "-d")
        access = Access.common_to(Access.of(path, out) for path in sources)
        access.apply(copy := create_private(out / "copy"), out)
        assert not access.is_exceeded_by(copy)
        scramble(other := create_private(out / "other"), "r")
        cases += [*sources, copy, copy if access.is_exceeded_by(other) else other]
    found = [set(names.split()) for names in readers(cases)]
    for n in range(0, len(cases), 4):
        assert found[n + 2] | found[n + 3] <= found[n] & found[n + 1], cases[n]
    assert sum(map(bool, found[2::4])) > 30


def test_a_restored_file_is_closed_to_whom_its_source_was_closed_since_the_push(drive, source):
    study, _ = copy_everywhere(drive)
    setfacl(source, f"u:{BOB.uid}:-")
    for path in source.parent.glob("*.parquet"):
        path.unlink()
    command("permissions", "--study", study.root)
    hvti.restore_study(study.root, drive / "mirror")
    assert set(readers(list(source.parent.glob("*.parquet")))) == {"alice stranger"}
