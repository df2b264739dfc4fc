"""The one place where a SAS file's bytes become text."""

import codecs
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.arrays import binary_array
from hvti_assets.errors import HvtiError, count
from hvti_assets.sources.table import ReadOptions, refusal

_UNDECLARED = (0, 204)

# SAS's numbers for encodings, as Python codecs.
_BY_CODE = {
    20: "utf-8", 28: "ascii", 39: "iso8859-11", 40: "iso8859-15", 227: "iso8859-14",
    242: "iso8859-13", 41: "cp437", 42: "cp850", 43: "cp852", 44: "cp857", 45: "cp858",
    46: "cp862", 47: "cp864", 48: "cp865", 49: "cp866", 50: "cp869", 51: "cp874", 55: "cp720",
    56: "cp737", 57: "cp775", 58: "cp860", 59: "cp863", 69: "mac-roman", 70: "mac-arabic",
    72: "mac-greek", 75: "mac-turkish", 163: "mac-iceland", 245: "mac-croatian",
    246: "mac-cyrillic", 247: "mac-romanian", 118: "cp950", 123: "big5", 125: "gb18030",
    126: "gbk", 205: "gb18030", 134: "euc_jp", 136: "cp932", 138: "cp932", 248: "shift_jisx0213",
    167: "iso2022_jp", 140: "euc_kr", 141: "cp949", 142: "cp949", 168: "iso2022_kr",
    **{28 + part: f"iso8859-{part}" for part in range(1, 11)},
    **{60 + step: f"cp{1250 + step}" for step in range(9)},
}  # fmt: skip

# Each encoding's name in SAS, then any short name.
_NAMES_BY_CODE = {
    29: "latin1 lat1", 30: "latin2 lat2", 31: "latin3 lat3", 32: "latin4 lat4",
    33: "cyrillic cyrl", 34: "arabic arab", 35: "greek grek", 36: "hebrew hebr",
    37: "latin5 lat5 turkish", 38: "latin6 lat6", 39: "thai", 40: "latin9 lat9",
    242: "latin7 lat7", 227: "latin8 lat8",
    41: "pcoem437 p437", 42: "pcoem850 p850", 43: "pcoem852 p852", 44: "pcoem857 p857",
    45: "pcoem858 p858", 46: "pcoem862 p862", 47: "pcoem864 p864", 48: "pcoem865 p865",
    49: "pcoem866 p866", 50: "pcoem869 p869", 51: "pcoem874 p874", 55: "msdos720 p720",
    56: "msdos737 p737", 57: "msdos775 p775", 58: "pcoem860 p860", 59: "pcoem863 p863",
    60: "wlatin2 wlt2", 61: "wcyrillic wcyr", 62: "wlatin1 wlt1", 63: "wgreek wgrk",
    64: "wturkish wtur", 65: "whebrew wheb", 66: "warabic wara", 67: "wbaltic wbal",
    68: "wvietnamese wvie",
    69: "aroman arom", 70: "aarabic aara", 72: "agreek agrk", 75: "aturkish atur",
    163: "aiceland aice", 245: "acroatian acro", 246: "acyrillic acyr", 247: "aromania armn",
    118: "ms-950 ywin", 123: "big5", 125: "euc-cn zeuc", 126: "ms-936 zwin", 134: "euc-jp jeuc",
    136: "ms-932 j932", 138: "shift-jis sjis", 140: "euc-kr keuc", 141: "ibm-949 kpce",
    142: "ms-949 kwin",
}  # fmt: skip
_BY_SAS_NAME = {
    name: _BY_CODE[code] for code, names in _NAMES_BY_CODE.items() for name in names.split()
}

_ASCII = bytes(range(128))


def codec_named(name: str) -> str | None:
    """Return the codec for a name as SAS or else Python spells it, if it is a text encoding."""
    try:
        codec = codecs.lookup(_BY_SAS_NAME.get(name.lower(), name)).name
        b"a".decode(codec, "ignore")
    except (LookupError, ValueError):
        return None
    return codec


def codec_declared(code: int) -> str | None:
    """Return the codec for a header's code: UTF-8 if it declares none, None if it is unknown."""
    return "utf-8" if code in _UNDECLARED else _BY_CODE.get(code)


def _map_non_ascii(values: pa.BinaryArray, change: Callable[[bytes], bytes]) -> pa.BinaryArray:
    """Apply `change` to the values that are not plain ASCII, once per distinct value."""
    chosen = pc.invert(pc.string_is_ascii(values.view(pa.string())))
    distinct = values.filter(chosen).dictionary_encode()
    changed = binary_array([change(value) for value in distinct.dictionary.to_pylist()])
    return pc.replace_with_mask(values, chosen, changed.take(distinct.indices))


def decode_cut(value: bytes, codec: str) -> str:
    """Decode text that ends within a character, for which U+FFFD then stands."""
    # Not being told that the input is final, it holds back an unfinished character.
    return codecs.getincrementaldecoder(codec)().decode(value) + "\ufffd"


def cut_notes(cut: Counter[str]) -> list[str]:
    return [
        f"Column {name}: {count(n, 'value')} ended in a character cut at the column's width, "
        "now U+FFFD."
        for name, n in cut.items()
    ]


class Decoder:
    """Decodes strictly, with the setting, else the declared encoding, else UTF-8."""

    def __init__(self, path: Path, declared: int, options: ReadOptions) -> None:
        self._path = path
        self._advice = (
            f"find out which encoding wrote it, and {options.setting('encoding: cp1252')}"
        )
        codec = options.encoding or codec_declared(declared)
        if codec is None:
            raise refusal(
                path, f"declares an encoding unknown here (code {declared})", self._advice
            )
        self._codec = codecs.lookup(codec).name
        self._assumed = not options.encoding and declared in _UNDECLARED
        if self._assumed:
            self._advice = (
                f"it declares no encoding, so {self._advice} (or `encoding: utf-8`, if SAS cut a "
                "last character short)"
            )
        escapes = self._codec.startswith(("iso2022", "utf-7", "hz"))
        self._keeps_ascii = not escapes and _ASCII.decode(codec, "replace") == _ASCII.decode()
        self.cut: Counter[str] = Counter()
        """Per column, the values whose last character SAS cut."""

    def _decode(self, value: bytes, may_be_cut: bool) -> tuple[str, bool]:
        try:
            return value.decode(self._codec), False
        except UnicodeDecodeError:
            # A letter of a one-byte encoding can look just like the start of a cut character.
            if self._assumed or not may_be_cut:
                raise
            return decode_cut(value, self._codec), True

    def _bad_byte(self, where: str) -> HvtiError:
        return refusal(
            self._path, f"has a byte that is not valid {self._codec} in {where}", self._advice
        )

    def header_text(self, value: bytes, what: str, widths: tuple[int, ...] = ()) -> str:
        """Decode a name or label, which SAS cuts if it reaches one of these widths."""
        try:
            return self._decode(value, len(value) in widths)[0]
        except UnicodeDecodeError:
            raise self._bad_byte(what) from None

    def column(self, values: pa.BinaryArray, name: str, width: int, first_row: int) -> pa.Array:
        if self._keeps_ascii and np.frombuffer(values.buffers()[2] or b"\0", np.uint8).max() < 128:
            return values.view(pa.string())
        if self._codec == "utf-8":
            try:
                return values.cast(pa.string())
            except pa.ArrowInvalid:
                pass
        cut: list[bytes] = []

        def to_utf8(value: bytes) -> bytes:
            try:
                text, was_cut = self._decode(value, len(value) == width)
            except UnicodeDecodeError:
                row = first_row + values.index(value).as_py() + 1
                raise self._bad_byte(f"column {name}, row {row}") from None
            if was_cut:
                cut.append(value)
            return text.encode()

        if self._keeps_ascii:
            decoded = _map_non_ascii(values, to_utf8)
        else:
            decoded = binary_array([to_utf8(value) for value in values.to_pylist()])
        if cut:
            self.cut[name] += pc.is_in(values, binary_array(cut)).true_count
        return decoded.view(pa.string())

    def notes(self) -> list[str]:
        return cut_notes(self.cut)
