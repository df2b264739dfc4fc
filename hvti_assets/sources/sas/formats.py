"""What the name of a SAS format says: a date or a time, and whether it needs a catalog."""

import re

from hvti_assets.sources.numeric_columns import Kind

_ISO = "(B|E|IS|ND)8601"
_LANGUAGE = "(EUR|AFR|CAT|CRO|CSY|DAN|DES|DEU|ENG|ESP|FIN|FRA|FRS|HUN|ITA|MAC|NLD|NOR|POL|PTG|RUS|SLO|SVE)DF"  # noqa: E501

# A format's kind is the unit that it expects, not what it shows: DTDATE takes seconds.
_PATTERNS: dict[Kind, str] = {
    "date": rf"""
        DATE | DAY | DOWNAME | JULDAY | JULIAN | PDJUL[GI] | MONNAME | MONTH | MONYY | YEAR | QTRR?
        | (DDMMYY|MMDDYY|YYMMDD)[BCDNPS]? | (MMYY|YYMM|YYQR?)[CDNPS]? | YYQZ | YYMON
        | WEEKDAT[EX] | WEEKDAY | (YY)?WEEK[UVW] | WORDDAT[EX]
        | MINGUO | NENGO | JNENGOW? | JDATE(YMDW?|MDW?|MON|YM|WK|QRW?|SEMW?) | HDATE | HEBDATE
        | {_ISO}DA | {_LANGUAGE}(DD|DE|DN|DWN|MN|MY|WDX|WKX)
        | NLDATE((MD|YM|YQ)?[LMS]?|CPW?N?|MN|WN?|YR|YW)
    """,
    "datetime": rf"""
        DATETIME | DATEAMPM | MDYAMPM | DT(DATE|MONYY|WEEKV|WKDATX|YEAR|YYQC)
        | JDATEYTW? | JNENGOTW? | {_ISO}(D[NTXZ]|LX) | {_LANGUAGE}DT
        | NLDATM((MD|YM|YQ)?[LMS]?|AP|CPW?N?|DT|MN|TM|TZ|W[NZ]?|YR|YW|Z)
    """,
    "time": rf"""
        TIME | TIMEAMPM | TOD | HHMM | HOUR | MMSS | NLTIME | NLTIMAP
        | JTIMEH(MS?W?|W)? | {_ISO}(T[MXZ]|LZ)
    """,
}
_COMPILED = {kind: re.compile(pattern, re.VERBOSE) for kind, pattern in _PATTERNS.items()}

_SAS_NAME = re.compile(r"\$?[A-Z_][A-Z0-9_]*")

# Those of dates and times are in `kind_of`.
_SUPPLIED = re.compile(
    r"""
    BEST[DX]? | BESTDOTX | BINARY | COMMAX? | D | DOLLARX? | E | EUROX? | F | FLOAT | FRACT | HEX
    | IBR? | IEEER? | MRB | NEGPAREN | NUMX | OCTAL | ODDSR | PD | PERCENTN? | PIBR? | PK | PVALUE
    | RB | ROMAN | SIZEK(B|MG)? | SSN | WORD[FS] | YEN | Z | ZD | (VAX|VMS)(RB|ZN) | S370F[A-Z]+
    | NL(BEST|MNY|MNYI|MN[IL][A-Z]{3}|NUMI?|PCT[INP]?|PVALUE|STR(MON|QTR|WK)) | EUR(FR|TO)[A-Z]{3}
    | \$( ASCII | BASE64X | BIDI | BINARY | CHAR | CPT(DW|WD) | CSTR | EBCDIC | F | HEX | KANJIX?
        | LOGVSR? | LOWCASE | MSGCASE | N8601[BE][AHX]? | OCTAL | QUOTE | REVER[JS] | UPCASE
        | VARYING | VSLOGR? | UCS[24][BLX]E? | UESCE? | UNCRE? | UPAREN[EP]? | UTF8X | UUID )
    """,
    re.VERBOSE,
)

# SPSS always gives a width. Stata's formats start with %, as no SAS name does.
_SPSS = re.compile(
    r"""
    (CC[A-E] | DOT | N | P | PCT | PIBHEX | RBHEX | [AEJS]DATE | [DM]TIME | MOYR | QYR | WKDAY
    | WKYR | YMDHMS) \d[\d.]*
    """,
    re.VERBOSE,
)


def format_name(spelled: str) -> str:
    """Drop a format's width and dot: "date9." is DATE."""
    return spelled.strip().upper().rstrip("0123456789.")


def kind_of(spelled: str) -> Kind | None:
    name = format_name(spelled)
    return next((kind for kind, pattern in _COMPILED.items() if pattern.fullmatch(name)), None)


def is_user_defined(spelled: str, is_text: bool) -> bool:
    """Tell a format that needs a catalog from one that comes with SAS."""
    name = format_name(spelled)
    if not _SAS_NAME.fullmatch(name) or name.startswith("$") != is_text:
        return False
    return not (kind_of(spelled) or _SUPPLIED.fullmatch(name) or _SPSS.fullmatch(spelled))
