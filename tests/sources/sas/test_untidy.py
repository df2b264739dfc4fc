"""Files from the wild give their right values, or a refusal that is true."""

from datetime import date, datetime, time

import pandas as pd
import pytest

import hvti_assets as hvti
from hvti_assets.sources.sas.header import ENCODING_AT, read_header
from hvti_assets.sources.sas.text import codec_declared, codec_named
from tests.sources.sas.test_corpus import study_of
from tests.support.converting import converted, edit
from tests.support.needs import SHARED, needs_corpus
from tests.support.studies import patients, write_sas

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

UNTIDY = SHARED / "untidy"


def registered(root, name, **settings):
    study = study_of(root, UNTIDY / name, **settings)
    study.register("built")
    assert set(study.verify(deep=True).to_frame()["status"]) == {"OK"}
    return {name.lower(): cells for name, cells in study.load_arrow().to_pydict().items()}


@needs_corpus
class TestSharedFiles:
    def test_abalone(self, tmp_path):
        table = registered(tmp_path, "abalone.sas7bdat")
        first = [cells[0] for cells in table.values()]
        assert first == [1, "M", 0.455, 0.365, 0.095, 0.514, 0.2245, 0.101, 0.15, 15]
        assert (len(table["rings"]), sum(table["rings"])) == (4177, 41_493)

    @pytest.mark.parametrize(
        ("name", "settings", "values"),
        [
            ("unpadded_first_cell_whole.sas7bdat", {}, {"age": [37, 52, 64]}),
            ("release_b0.sas7bdat", {}, {"arm": ["A", "B", "A"]}),
            (
                "user_date_format.xpt",
                {"types": {"OPDT": "date"}},
                {"opdt": [date(2024, 1, 5), date(2024, 1, 25), None]},
            ),
            ("wlatin1_last_byte.xpt", {"encoding": "cp1252"}, {"diet": ["café", "soup", "tea"]}),
        ],
    )
    def test_small_tables(self, tmp_path, name, settings, values):
        assert registered(tmp_path, name, **settings) == {"id": [1, 2, 3], **values}

    def test_noise_below_a_microsecond(self, tmp_path):
        table, minutes = registered(tmp_path, "datetime_float_noise.xpt"), (30, 31, 47, 53)
        assert table["admdt"] == [datetime(2024, 1, 5, 8, minute) for minute in minutes]
        assert table["optm"] == [time(8, minute) for minute in minutes]

    def test_a_bad_last_byte_with_no_encoding(self, tmp_path):
        with pytest.raises(hvti.HvtiError, match=r"column DIET, row 1.*`encoding: cp1252`"):
            registered(tmp_path, "wlatin1_last_byte.xpt")


@pytest.mark.parametrize("release", [b"9.0401B0", b"9.0301TS", b"V.03.05M", b"10.0101M", b" " * 8])
def test_any_release_is_read(tmp_path, release):
    path = write_sas(tmp_path / "t.sas7bdat", patients())
    edit(path, read_header(path).release, release)
    assert converted(path).table.to_pydict() == patients().to_dict("list")


def test_a_file_whose_description_is_not_understood_is_not_called_damaged(tmp_path):
    path = edit(write_sas(tmp_path / "t.sas7bdat", patients()), b"\xf7" * 4, b"\x5a" * 4)
    with pytest.raises(hvti.HvtiError, match=r"cannot be read.*password") as refusal:
        converted(path)
    assert "damaged" not in str(refusal.value)


def with_text(path, text, code):
    write_sas(path, pd.DataFrame({"T": ["?" * len(text)]}))
    data = bytearray(edit(path, b"?" * len(text), text).read_bytes())
    data[ENCODING_AT] = code
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("code", [0, 204])
def test_a_bad_last_byte_is_refused_where_a_header_names_no_encoding(tmp_path, code):
    with pytest.raises(hvti.HvtiError, match=r"declares no encoding.*`encoding: cp1252`"):
        converted(with_text(tmp_path / "t.sas7bdat", b"caf\xe9", code))


@pytest.mark.parametrize(
    ("name", "code", "stored", "text"),
    [
        ("pcoem850", 42, b"caf\x82", "café"),
        ("WLT1", 62, b"5 \x80 each", "5 € each"),
        ("ms-932", 136, b"no. \x87\x40", "no. ①"),
        ("shift-jis", 138, b"no. \x87\x40", "no. ①"),
        ("euc-cn", 125, b"Zhu \xe9\x46", "Zhu 镕"),
        ("ms-949", 142, b"a \x8c\x63", "a 똠"),
    ],
)
def test_a_sas_name_for_an_encoding_means_what_it_does_in_a_header(
    tmp_path, name, code, stored, text
):
    path = tmp_path / "t.sas7bdat"
    assert converted(with_text(path, stored, code)).table["T"].to_pylist() == [text]
    named = converted(with_text(path, stored, 0), encoding=codec_named(name))
    assert named.table["T"].to_pylist() == [text]
    assert codec_named(name) == codec_declared(code)
