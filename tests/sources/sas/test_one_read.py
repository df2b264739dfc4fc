"""A source is read once, and hashed on the way. Small runs make small files take that route."""

import struct
from contextlib import contextmanager
from pathlib import Path

import pyreadstat
import pytest

from hvti_assets import HvtiError
from hvti_assets.files import fingerprint
from hvti_assets.sources import convert as watch
from hvti_assets.sources.convert import convert
from hvti_assets.sources.sas import page_run, transport
from hvti_assets.sources.sas.header import read_header
from hvti_assets.sources.table import ReadOptions
from tests.masters.master_site import Site
from tests.sources.sas.test_moved_rows import with_moved_rows
from tests.support.converting import converted, edit
from tests.support.studies import patients, sha256, write_sas

COUNTER = Path("/proc/self/io")


@pytest.fixture(autouse=True)
def small_runs(monkeypatch):
    for module in (page_run, transport):
        monkeypatch.setattr(module, "BLOCK_BYTES", 1 << 12)


def stamps_are_proof(monkeypatch, are):
    monkeypatch.setattr(watch, "stamp_is_proof", lambda *_: are)


def write(path, rows=20_000, **options):
    frame = patients(rows).assign(note="x" * 40, blank=" ", wide="ab" * 200)
    if path.suffix == ".sas7bdat":
        write_sas(path, frame, **options)
    elif path.suffix == ".xpt":
        pyreadstat.write_xport(frame, path)
    elif path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_parquet(path, compression=None)
    return path


def recording(passes):
    @contextmanager
    def progress(name, total, unit):
        passes.append(name.split()[0])
        yield lambda done: None

    return progress


@pytest.mark.skipif(not COUNTER.exists(), reason="Only Linux counts the bytes read.")
@pytest.mark.parametrize(
    ("name", "options"),
    [("t.sas7bdat", {}), ("t.sas7bdat", {"row_compress": True}), ("t.xpt", {}), ("t.csv", {})],
)
@pytest.mark.parametrize(("is_proof", "passes"), [(True, 1), (False, 2)])
def test_a_second_pass_is_made_only_where_the_stamp_proves_nothing(
    tmp_path, monkeypatch, name, options, is_proof, passes
):
    stamps_are_proof(monkeypatch, is_proof)
    monkeypatch.setattr(watch, "_PREVIEW_BYTES", 1 << 12)
    converted(write(tmp_path / name, 5, **options))  # Importing reads files too.
    path = write(tmp_path / name, **options)
    before = int(COUNTER.read_text().split()[1])
    made = convert(path, tmp_path, ReadOptions())
    read = int(COUNTER.read_text().split()[1]) - before
    assert passes <= read / path.stat().st_size < passes + 0.4
    assert (made.source_sha256, made.sha256) == (sha256(path), sha256(made.parquet))


@pytest.mark.parametrize("name", ["t.sas7bdat", "t.xpt", "t.csv", "t.parquet"])
@pytest.mark.parametrize("moment", ["before the pass", "after the pass"])
def test_a_change_that_the_stamp_misses_is_refused(tmp_path, monkeypatch, name, moment):
    path = write(tmp_path / name, 50)
    frozen = fingerprint.fresh_stamp(path)
    monkeypatch.setattr(watch, "fresh_stamp", lambda _: frozen)
    stamps_are_proof(monkeypatch, False)

    @contextmanager
    def meddle(what, total, unit):
        is_converting = what.startswith("Converting")
        if is_converting and moment == "before the pass":
            edit(path, b"P007", b"Q007")
        yield lambda done: None
        if is_converting and moment == "after the pass":
            edit(path, b"P007", b"Q007")

    with pytest.raises(HvtiError, match="changed while it was being read"):
        converted(path, progress=meddle)


def test_damage_in_the_middle_is_named_as_a_whole_scan_names_it(tmp_path):
    path = write(tmp_path / "t.sas7bdat", 2000)
    header, data = read_header(path), bytearray(path.read_bytes())
    span = header.span(header.page_count // 2, header.page_count // 2 + 1)
    data[span.start : span.stop] = bytes(len(span))
    path.write_bytes(data)
    with pytest.raises(HvtiError, match="it states 2,000 rows and holds 1,"):
        converted(path)


def test_rows_beyond_the_stated_number_are_left_to_pyreadstat(tmp_path):
    path = write(tmp_path / "t.sas7bdat", 2000)
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"\xf7" * 4) + 6 * read_header(path).word, 1000)
    path.write_bytes(data)
    result = converted(path)
    assert result.reader.startswith("pyreadstat") and len(result.table) == 1000


def test_a_moved_row_that_neither_end_shows_is_followed(tmp_path):
    with_moved_rows(path := tmp_path / "t.sas7bdat", moves=1, row_compress=True)
    result = converted(path)
    assert result.reader.startswith("hvti-assets")
    assert result.table.to_pydict() == pyreadstat.read_sas7bdat(path)[0].to_dict("list")


def test_a_second_member_far_into_a_transport_file_is_refused(tmp_path):
    path = write(tmp_path / "t.xpt", 4000)
    data = path.read_bytes()
    path.write_bytes(data + data[240:])
    with pytest.raises(HvtiError, match=r"several data sets \(2 members\)"):
        converted(path)


def test_a_master_of_the_same_size_is_hashed_first_only_if_its_ends_are_the_same(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(fingerprint, "_WORTH_SAMPLING", 0)
    stamps_are_proof(monkeypatch, True)
    site, passes = Site(tmp_path), []
    site.build()
    site.current()
    site.build(at=2e9, age=[50.0, 51.0, 51.5])
    assert site.current(progress=recording(passes))["status"] == "written"
    assert passes[0] == "Converting"
    passes.clear()
    assert site.current(progress=recording(passes))["status"] == "skipped"
    assert passes[0] == "Checking" and "Converting" not in passes
