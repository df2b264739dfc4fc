"""A transport file's header, against files that SAS wrote and the way that `%xpt2loc` reads."""

import struct
from datetime import datetime

import pandas as pd
import pyreadstat
import pytest

import hvti_assets as hvti
from hvti_assets.export.xpt import Variable, header
from tests.support.needs import CORPUS, needs_corpus
from tests.support.studies import command, configure, write_sas

NAMESTR = struct.Struct(">4h8s40s8s3h2s8s2hl32s3h14s")
FORMAT, WIDTH, DECIMALS, JUSTIFIED, INFORMAT, POSITION, NAME = 6, 7, 8, 9, 11, 14, 15


def namestrs(data):
    return [list(NAMESTR.unpack_from(data, 640 + 140 * n)) for n in range(int(data[612:618]))]


@needs_corpus
@pytest.mark.parametrize(
    "name",
    [
        "pyreadstat/dates_xpt_v8.xpt",
        "pyreadstat/sample.xpt",
        "cdisc-pilot/dm.xpt",
        "cdisc-msg/adsl.xpt",
        "cdisc-msg/lb.xpt",
        "phuse/TA.xpt",
    ],
)
def test_every_field_is_as_sas_writes_it(name):
    theirs = bytearray((CORPUS / name).read_bytes())
    _, meta = pyreadstat.read_xport(CORPUS / name, metadataonly=True)
    is_v8, variables = b"LIBV8" in theirs[:80], []
    for number, fields in enumerate(namestrs(theirs)):
        column = meta.column_names[number]
        format = f"{fields[FORMAT].decode().strip()}{fields[WIDTH] or ''}"
        format += f".{fields[DECIMALS]}" if fields[DECIMALS] else ""
        label = meta.column_labels[number] or ""
        position = sum(variable.width for variable in variables)
        variables.append(Variable(column, label, format, fields[0] == 2, fields[2]))
        # We keep no informat and no alignment. No reader uses the position, and in version 8 SAS
        # gives the one that the column had in memory.
        fields[INFORMAT : INFORMAT + 3], fields[JUSTIFIED] = [b" " * 8, 0, 0], 0
        if is_v8:
            fields[POSITION], fields[NAME + 3] = position, 1
        NAMESTR.pack_into(theirs, 640 + 140 * number, *fields)
    ours = header(
        meta.table_name,
        variables,
        19,
        datetime.strptime(theirs[144:160].decode(), "%d%b%y:%H:%M:%S"),
    )
    release_at = 448 if is_v8 else 424
    # The release and the system that wrote it, its later times, and the data set's own label.
    for start, size in (104, 16), (release_at, 16), (160, 16), (464, 32), (512, 40):
        theirs[start : start + size] = ours[start : start + size]
    assert ours == bytes(theirs[: len(ours)])


def test_long_labels_and_formats_as_xpt2loc_reads_them():
    variables = [
        Variable("a", "x" * 41, "", False),
        Variable("b", "", "LONGFORMAT12", False),
        Variable("c", "Short", "DATE9", False),
    ]
    data = header("T", variables, 1, datetime(2026, 1, 1))
    lengths = [fields[NAME + 1 : NAME + 4] for fields in namestrs(data)]
    assert lengths == [[41, 1, 1], [1, 10, 1], [5, 4, 1]]
    at = data.index(b"HEADER RECORD*******LABELV9")
    assert (at % 80, int(data[at + 48 : at + 60])) == (0, 2)
    entries = [
        struct.pack(">5h", 1, 1, 41, 1, 1) + b"a" + b"x" * 41 + b"  ",
        struct.pack(">5h", 2, 1, 1, 13, 1) + b"b LONGFORMAT12. ",
    ]
    assert data[at + 80 : -80] == b"".join(entries)


def test_an_export_says_which_version_each_file_has_and_why(tmp_path):
    root, frame = configure(tmp_path / "study"), pd.DataFrame({"age": [50.0]})
    write_sas(root / "datasets/dm.sas7bdat", frame)
    write_sas(root / "datasets/vs.sas7bdat", frame, column_labels=["x" * 41])
    write_sas(root / "datasets/follow_up.sas7bdat", frame.assign(long_name="x" * 201))
    hvti.open_study(root).register()
    said = command("export", tmp_path / "out", "--study", root).stdout
    assert "dm.xpt: transport version 5" in said
    assert "vs.xpt: transport version 8, since it has a label of over 40 bytes (age). Regul" in said
    for cause in "table's name", "characters (long_name)", "200 bytes (long_name)":
        assert cause in said
    assert "version 8, since it has a label" in (tmp_path / "out/README.md").read_text()
