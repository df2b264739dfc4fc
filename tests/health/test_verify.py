import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml

import hvti_assets as hvti
from tests.support.converting import edit
from tests.support.studies import (
    contents,
    failures,
    flip_byte,
    make_study,
    manifest,
    patients,
    rebuild,
    sha256,
    write_sas,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")


@pytest.fixture
def study(tmp_path):
    """A study with a current and an earlier file of every kind."""
    opened = hvti.open_study(make_study(tmp_path))
    for n, day in ((20, "2026-10-13"), (25, "2026-10-21")):
        frame = patients(n, EF=pd.Series(["A", *[1.0] * (n - 1)], dtype=object))
        write_sas(
            tmp_path / "datasets/built.sas7bdat", frame, day, missing_user_values={"EF": ["A"]}
        )
        opened.register()
        opened.cut()
    return opened


def test_every_kind_of_file_is_checked_for_a_flipped_byte_and_for_absence(study):
    files = [
        p for p in (study.root / "datasets").rglob("*") if p.is_file() and p.suffix != ".sas7bdat"
    ]
    assert len(files) == 14
    for path in files:
        original = path.read_bytes()
        for damage in (flip_byte, type(path).unlink):
            damage(path)
            (failure,) = failures(study)
            assert path.name in failure.file and path.name in failure.message
            assert "Restore" in failure.message and "data manager" not in failure.message
        path.write_bytes(original)
    assert failures(study) == []


@pytest.mark.parametrize(
    ("file", "read"),
    [
        ("built_20261021.parquet", lambda s: s.load("built")),
        ("built_20261021.parquet", lambda s: s.load("built", columns=["age"])),
        ("_archive/built_20261013.parquet", lambda s: s.load_arrow("built", as_of="2026-10-20")),
        ("built_20261021.missing.arrow", lambda s: s.special_missing("built")),
        ("adults.parquet", lambda s: s.load("adults")),
        ("adults.set.yml", lambda s: s.load("adults")),
    ],
)
def test_a_damaged_file_is_never_loaded(study, file, read):
    read(study)
    flip_byte(study.root / "datasets" / file)
    with pytest.raises(hvti.IntegrityError, match=file):
        read(study)


def test_special_missings_are_kept_for_every_version(study):
    for version in study.history():
        found = study.special_missing("built", version=version.parquet)
        assert found.to_dict("records") == [{"row": 0, "column": "EF", "code": ".A"}]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "datasets: [",
        "datasets: 3",
        "datasets:\n- file: ../built.sas7bdat",
        "datasets:\n- {file: a.xpt, parquet: ../../x.parquet}",
        "[" * 10_000,
    ],
)
def test_a_damaged_manifest_is_never_overwritten(study, text):
    (study.root / "manifest.yaml").write_text(text)
    rebuild(study.root, 30)
    before = contents(study.root)
    for act in (study.register, study.load, study.status):
        with pytest.raises(hvti.IntegrityError, match=r"manifest\.yaml is damaged"):
            act()
    assert [row.file for row in failures(study)] == ["manifest.yaml"]
    assert contents(study.root) == before


def test_a_missing_manifest_is_not_restarted(study):
    (study.root / "manifest.yaml").unlink()
    with pytest.raises(hvti.IntegrityError, match=r"manifest\.yaml is missing"):
        study.register()
    assert failures(study) and not (study.root / "manifest.yaml").exists()


def test_a_dropped_version_and_an_edited_count_fail(study):
    document = manifest(study.root)
    document["datasets"][1] |= {"history": [], "n_rows": 26}
    (study.root / "manifest.yaml").write_text(yaml.safe_dump(document))
    messages = " ".join(row.message for row in failures(study))
    assert "no longer records built_20261013.parquet" in messages and "records 26" in messages
    assert "not checked: built_20261013.parquet." in str(study.verify())


def test_a_deep_check_finds_a_version_that_was_wrong_from_the_start(study):
    path = study.root / "datasets/built_20261021.parquet"
    old, table = sha256(path), pq.read_table(path)
    pq.write_table(table.set_column(1, table.field(1), table["Dead"]), path)
    edit(study.root / "manifest.yaml", old.encode(), sha256(path).encode())
    assert failures(study) == []
    (failure,) = [row for row in study.verify(deep=True) if row.status == "FAIL"]
    assert "in column Age." in failure.message
