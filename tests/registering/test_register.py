import os
import time
from contextlib import contextmanager
from datetime import datetime

import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import hvti_assets as hvti
from hvti_assets.registering.arrivals import Request
from hvti_assets.sources.parquet.writer import CheckedWriter
from tests.support.converting import edit
from tests.support.studies import (
    configure,
    contents,
    entry,
    make_study,
    manifest,
    patients,
    python,
    rebuild,
    sha256,
    states,
    write_sas,
)


def register(root, progress):
    (record,) = hvti.open_study(root).each_registration(["built"], Request(progress=progress))
    if record.exception:
        raise record.exception


def test_the_whole_story(tmp_path):
    study = hvti.open_study(make_study(tmp_path))
    assert states(study) == {"built": "new", "adults": "new"}
    first = study.register("built")
    study.cut("adults")
    assert (first.version, first.n_rows, first.n_cols) == ("built_20261013.parquet", 20, 3)

    rebuild(tmp_path)
    with pytest.warns(hvti.HvtiWarning, match="newer file is waiting"):
        assert len(study.load("built")) == 20
    assert states(study) == {"built": "waiting", "adults": "current"}
    assert {row.status for row in study.verify()} == {"OK", "PENDING"}

    assert study.register("study").replaced == first.version
    assert states(study) == {"built": "current", "adults": "stale"}
    assert len(study.load("built", version=first.version)) == 20
    study.cut("adults")
    assert len(study.load("adults", final=True)) == 20
    assert {row.status for row in study.verify(deep=True)} == {"OK"}
    assert sorted(path.name for path in (tmp_path / "datasets" / "_archive").glob("built*")) == [
        "built_20261013.parquet",
        "built_20261013.schema.csv",
    ]


def test_the_manifest_and_schema_are_in_rs_spelling(tmp_path):
    frame = pd.DataFrame({"PID": ["a"], "Dt_Op": [1.0], "n": [2.0]})
    labels = {"PID": 'Patient "study" id', "n": "=1+1"}
    source = write_sas(
        tmp_path / "datasets/built.sas7bdat",
        frame,
        column_labels=labels,
        variable_format={"Dt_Op": "DATE9."},
    )
    study = hvti.open_study(configure(tmp_path, built="built.sas7bdat"))
    study.register(message="first")
    schema, recorded = source.with_name("built_20261013.schema.csv"), entry(tmp_path)
    assert schema.read_text().splitlines() == [
        '"num","variable","class","type","format","label"',
        '1,"PID","character","Char",NA,"Patient ""study"" id"',
        '2,"Dt_Op","Date","Num","DATE9",NA',
        '3,"n","numeric","Num",NA,"\'=1+1"',
    ]
    assert study.load().attrs["labels"]["n"] == "=1+1"
    assert isinstance(manifest(tmp_path)["datasets"][0], str)
    assert recorded == {
        "file": "built.sas7bdat",
        "role": "primary",
        "parquet": "built_20261013.parquet",
        "sha256": sha256(source.with_name("built_20261013.parquet")),
        "source_sha256": sha256(source),
        "extract_date": "2026-10-13",
        "n_rows": 1,
        "n_cols": 3,
        "schema_sha256": sha256(schema),
        "source_size": float(source.stat().st_size),
        "source_mtime": time.strftime(
            "%Y-%m-%d %H:%M:%S.000000", time.gmtime(source.stat().st_mtime)
        ),
        "reader": recorded["reader"],
    }
    (version,) = study.history()
    assert (
        version.message == "first"
        and version.registered_by
        and version.tool.startswith("hvti-assets ")
    )
    assert datetime.fromisoformat(version.registered_at).tzinfo


def test_each_dataset_counts_its_own_versions_of_a_date(tmp_path):
    study, names = hvti.open_study(make_study(tmp_path)), []
    for n in (21, 22, 23):
        rebuild(tmp_path, n)
        names.append(study.register("built").version)
    rebuild(tmp_path, name="Echo")
    names += [study.register("echo").version]
    rebuild(tmp_path, 24)
    with pytest.warns(hvti.HvtiWarning, match="before that of the version it replaces"):
        names += [study.register("built", extract_date="2025-01-31").version]
    assert names == [
        "built_20261021.parquet",
        "built_20261021_r2.parquet",
        "built_20261021_r3.parquet",
        "Echo_20261021.parquet",
        "built_20250131.parquet",
    ]


def test_the_version_date_is_local(tmp_path):
    make_study(tmp_path)
    os.utime(
        tmp_path / "datasets/built.sas7bdat",
        (0, datetime.fromisoformat("2026-10-14T02:00Z").timestamp()),
    )
    code = "import hvti_assets as h; print(h.open_study().register('built').version)"
    assert (
        python(code, cwd=tmp_path, env=os.environ | {"TZ": "EST5"}).stdout
        == "built_20261013.parquet\n"
    )


def test_a_touched_file_writes_nothing(tmp_path):
    study = hvti.open_study(make_study(tmp_path))
    study.register()
    os.utime(tmp_path / "datasets/built.sas7bdat")
    before = contents(tmp_path)
    assert study.register("built").result == "unchanged"
    assert contents(tmp_path) == before


def test_a_change_that_keeps_size_and_time_is_seen(tmp_path):
    study, source = hvti.open_study(make_study(tmp_path)), tmp_path / "datasets/built.sas7bdat"
    study.register()
    then = source.stat()
    os.utime(edit(source, b"P007", b"Q007"), ns=(then.st_atime_ns, then.st_mtime_ns))
    assert states(study)["built"] == "waiting"
    assert "PENDING" in {row.status for row in study.verify()}
    assert study.register("built").result == "registered"


def test_one_bad_file_stops_no_other(tmp_path):
    make_study(tmp_path)
    (tmp_path / "datasets/aaa.sas7bdat").write_text("junk")
    study = hvti.open_study(tmp_path)
    with pytest.raises(hvti.HvtiError, match=r"aaa\.sas7bdat is too short"):
        study.register()
    assert states(study) == {"built": "current", "aaa": "new", "adults": "new"}


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("dead", r"key \(dead\) repeats in 18 of 20 rows"),
        (["pid", "agee"], "agee is absent. Did you mean 'Age'"),
    ],
)
def test_a_bad_key_refuses_the_version(tmp_path, key, cause):
    study = hvti.open_study(make_study(tmp_path, key=key))
    before = contents(tmp_path)
    with pytest.raises(hvti.HvtiError, match=cause):
        study.register("built")
    assert contents(tmp_path) == before


def test_a_source_that_changes_while_it_is_read_is_refused(tmp_path):
    source = make_study(tmp_path) / "datasets/built.sas7bdat"

    @contextmanager
    def meddle(name, total, unit):
        then = source.stat()
        yield (
            lambda done: (
                unit == "rows"
                and os.utime(
                    edit(source, b"P007", b"Q007"), ns=(then.st_atime_ns, then.st_mtime_ns)
                )
            )
        )

    with pytest.raises(hvti.HvtiError, match="changed while it was being read"):
        register(tmp_path, meddle)
    assert [path.name for path in source.parent.iterdir()] == [source.name]


@pytest.mark.parametrize("file", ["t.sas7bdat", "t.csv"])
def test_each_pass_over_a_file_reports_its_progress(tmp_path, file):
    source, passes = configure(tmp_path, built=file) / "datasets" / file, []
    source.parent.mkdir()
    write_sas(source, patients()) if file != "t.csv" else patients().to_csv(source, index=False)

    @contextmanager
    def watch(name, total, unit):
        yield lambda done: passes.append((name, done, total, unit))

    register(tmp_path, watch)
    size = source.stat().st_size
    assert sorted(passes) == [
        (f"Checking {file}", size, size, "bytes"),  # It has only just been written.
        (f"Converting {file}", 20, 20, "rows"),
        *[(f"Scanning {file}", 20, None, "rows")] * (file == "t.csv"),
    ]


def test_a_parquet_that_reads_back_wrong_is_not_recorded(tmp_path, monkeypatch):
    write = pq.ParquetWriter.write_table
    monkeypatch.setattr(
        pq.ParquetWriter,
        "write_table",
        lambda self, group, n: write(self, group[::-1], n),
    )
    with pytest.raises(hvti.HvtiError, match="did not read back"):
        hvti.open_study(make_study(tmp_path)).register("built")
    assert not (tmp_path / "manifest.yaml").exists()


@pytest.mark.parametrize("fault", ["a value", "a page"])
def test_a_rebuild_is_read_back_too_while_it_is_compared(tmp_path, monkeypatch, fault):
    study = hvti.open_study(make_study(tmp_path, analysis_sets={}))
    study.register()
    rebuild(tmp_path)
    write, close = pq.ParquetWriter.write_table, CheckedWriter.__exit__

    def write_wrongly(self, group, n):
        write(self, group.set_column(1, group.field(1), pc.add(group["Age"], 1e-13)), n)

    def close_and_damage(self, *error):
        close(self, *error)
        with self.path.open("rb+") as file:
            file.write(b"PAR1" + bytes(40))

    if fault == "a value":
        monkeypatch.setattr(pq.ParquetWriter, "write_table", write_wrongly)
    else:
        monkeypatch.setattr(CheckedWriter, "__exit__", close_and_damage)
    with pytest.raises(hvti.HvtiError, match="did not read back"):
        study.register("built")
    assert len(study.history("built")) == 1


def test_a_new_encoding_setting_gives_a_new_version_only_if_the_data_differs(tmp_path):
    study = hvti.open_study(make_study(tmp_path, patients(Town=["Zürich"] * 20)))
    study.register()
    configure(tmp_path, pipeline={"encoding": "utf8"})
    assert states(study)["built"] == "waiting"
    with pytest.warns(hvti.HvtiWarning, match="same data"):
        assert study.register("built").result == "unchanged"
    assert states(study)["built"] == "current"
    configure(tmp_path, pipeline={"datasets": {"study": {"encoding": "latin1"}}})
    assert study.register("built").version == "built_20261013_r2.parquet"
    assert study.load()["town"][0] == "ZÃ¼rich"


@pytest.mark.slow
def test_new_files_follow_the_umask_and_the_folders_group(tmp_path):
    make_study(tmp_path)
    group = 4242 if os.geteuid() == 0 else os.getgroups()[-1]
    for folder in (tmp_path, tmp_path / "datasets"):
        os.chown(folder, -1, group)
        folder.chmod(0o775)
    code = "import hvti_assets as h; s = h.open_study(); s.register(); s.cut()"
    for n in (20, 25):
        rebuild(tmp_path, n)
        assert python(code, cwd=tmp_path, umask=0o027).returncode == 0
    written = [
        p for p in tmp_path.rglob("*") if p.name not in ("_study.yml", "datasets", "built.sas7bdat")
    ]
    shared = {"_archive": 0o770, "manifest.yaml.lock": 0o660}
    assert {p.name: (p.stat().st_gid, p.stat().st_mode & 0o777) for p in written} == {
        p.name: (group, shared.get(p.name, 0o640)) for p in written
    }


def test_a_newer_format_is_read_but_never_written(tmp_path):
    study = hvti.open_study(make_study(tmp_path))
    study.register()
    edit(tmp_path / "manifest.yaml", b"format: 1", b"format: 4")
    assert len(study.load()) == 20
    rebuild(tmp_path)
    before = contents(tmp_path)
    for write in (study.register, study.cut):
        with pytest.raises(hvti.HvtiError, match="Upgrade hvti-assets"):
            write()
    assert contents(tmp_path) == before
