"""SAS's numbers and names for encodings, as Python codecs."""

import codecs

_UNDECLARED = (0, 204)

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

_BY_SAS_NAME = {
    "wlatin2": "cp1250", "wcyrillic": "cp1251", "wlatin1": "cp1252", "wgreek": "cp1253",
    "wturkish": "cp1254", "whebrew": "cp1255", "warabic": "cp1256", "wbaltic": "cp1257",
    "wvietnamese": "cp1258",
}  # fmt: skip


def codec_named(name: str) -> str | None:
    """Return the codec for a name as Python or SAS spells it, if it is a text encoding."""
    try:
        codec = codecs.lookup(_BY_SAS_NAME.get(name.lower(), name)).name
        b"a".decode(codec, "ignore")
    except (LookupError, ValueError):
        return None
    return codec


def codec_declared(code: int) -> str | None:
    """Return the codec for a header's code: UTF-8 if it declares none, None if it is unknown."""
    return "utf-8" if code in _UNDECLARED else _BY_CODE.get(code)
