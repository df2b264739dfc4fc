"""Split a rule into tokens and order them by R's precedence, or say what to write instead."""

import math
import re
from collections.abc import Iterable, Iterator
from string import ascii_lowercase
from typing import Literal, NamedTuple, NoReturn, Self

from hvti_assets.errors import HvtiError

_MISSING = 'Write is.na(x) for a missing number or date, and x %in% c("", NA) for blank text.'
_BETWEEN = "Write x >= low & x <= high."
_MEMBERSHIP = "Write x %in% c(a, b)."

_MAX_LENGTH = 500_000
MAX_INTEGER = 2**31 - 1

Value = bool | int | float | str | None

_TOKEN = re.compile(
    r"""(?P<space>[ \t\f\r]+) | (?P<newline>\n)
    | (?P<number>([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?L?)
    | (?P<quoted>"([^"\\]|\\.)*+"|'([^'\\]|\\.)*+'|`([^`\\]|\\.)*+`)
    | (?P<name>[^\W\d_][\w.]*|\.[\w.]+)
    | (?P<symbol>%in%|%/%|%%|<<-|->>|<-|->|<>|=[<>]|[<>=!^~:\xac]=|&&|\|\||\*\*|::|.)""",
    re.VERBOSE | re.DOTALL,
)
_SYMBOLS = {*"+-*/^:<>!&|(),", "<=", ">=", "==", "!=", "%%", "%/%", "%in%"}
_CONSTANTS: dict[str, Value] = {"TRUE": True, "FALSE": False, "NA": None, "Inf": math.inf}
_ESCAPE = re.compile(
    r"\\(?:(?P<octal>[0-7]{1,3})|(?P<hex>x{0}{1,2}|u{0}{1,4}|U{0}{1,8}|u\{{0}{1,4}\}|U\{{0}{1,8}\})"
    r"|.)".replace("{0}", "[0-9a-fA-F]"),
    re.DOTALL,
)
_ESCAPES = dict(zip("abfnrtv\\'\"` \n", "\a\b\f\n\r\t\v\\'\"` \n", strict=True))

_MAX_NESTING = 200
_MAX_OPERATORS = 10_000

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
# An operator with a higher rank binds tighter.
_PREFIX = {"!": 3, "-": 9, "+": 9}
_INFIX = {
    "|": 1,
    "&": 2,
    **dict.fromkeys(COMPARISONS, 4),
    **dict.fromkeys(("+", "-"), 5),
    **dict.fromkeys(("*", "/"), 6),
    **dict.fromkeys(("%in%", "%%", "%/%"), 7),
    ":": 8,
    "^": 10,
}
_FUNCTIONS = ("is.na", "as.Date", "abs", "c")


class RuleError(HvtiError):
    """A rule cannot be used. The message points into the rule but repeats none of its values."""

    @classmethod
    def at(cls, position: int, problem: str) -> Self:
        return cls(f"At character {position}: {problem}")


# What to write in place of the SAS, SQL and R that rules do not accept


def _each(spellings: str, hint: str) -> dict[str, str]:
    return dict.fromkeys(spellings.split(), hint)


_SYMBOL_HINTS = {
    "=": "Write == to compare.",
    "<-": "It assigns in R. To compare with a negative number, put a space between < and -.",
    "&&": "Write &.",
    "||": "Write |.",
    "**": "Write ^.",
    "=<": "Write <=.",
    "=>": "Write >=.",
    "~": "Write ! to negate.",
    ".": _MISSING,
    "#": "Put the comment on a line of its own in _study.yml, outside the rule.",
    ";": "Remove it, and join conditions with & or |.",
    "%": "Write %% for a remainder, %/% for whole division, or x %in% c(a, b).",
    **_each("<<- -> ->> :=", "A rule cannot assign. Write a comparison."),
    **_each("<> ^= ~= \u00ac= \u2260", "Write !=."),
    **_each("\u2264 \u2265", "Write <= or >=."),
    **_each("$ @ :: [ ]", "Write the column's name alone; a rule sees one row at a time."),
    **_each("{ }", "Group with ( and )."),
    **_each("\u2018 \u2019 \u201c \u201d", "Retype it as a straight quote."),
}

# Words, in lower case, found where an operator belongs.
_OPERATOR_WORDS = {
    "and": "Write &.",
    "or": "Write |.",
    "not": "Write ! before the whole test, as in !(x %in% c(a, b)).",
    "eq": "Write ==.",
    "ne": "Write !=.",
    "lt": "Write <.",
    "le": "Write <=.",
    "gt": "Write >.",
    "ge": "Write >=.",
    "in": _MEMBERSHIP,
    "is": _MISSING,
    "between": _BETWEEN,
    **_each("like contains", "List the whole values instead. " + _MEMBERSHIP),
}

# Functions, in lower case.
_FUNCTION_HINTS = {
    "not": _OPERATOR_WORDS["not"],
    "mod": "Write x %% y.",
    "between": _BETWEEN,
    "abs": "Write abs().",
    "c": "Write c().",
    **_each("is.na missing nmiss is.null is.nan complete.cases", _MISSING),
    **_each("as.date datepart mdy ymd", 'Write as.Date(x) or as.Date("YYYY-MM-DD").'),
    **_each("difftime intck datdif", "Subtract one date from the other to get days."),
}

_RESERVED = {
    "T": "Write TRUE, or t for a column of that name.",
    "F": "Write FALSE, or f for a column of that name.",
    **_each("NULL NaN NA_real_ NA_integer_ NA_character_", _MISSING),
    **_each("if else function", "Write the condition alone, joining its parts with & or |."),
}

# Names, in lower case, that match no column.
NOT_COLUMNS = {
    **_each("true false", " Write TRUE and FALSE in capitals."),
    **_each("na null", " " + _MISSING),
    **{
        f".{code}": " Special missing values are NA here. " + _MISSING
        for code in "_" + ascii_lowercase
    },
    "inf": " Write Inf for infinity.",
}


# Tokens


class Token(NamedTuple):
    kind: Literal["constant", "name", "call", "symbol", "prefix", "newline", "end"]
    position: int  # of its first character, from 1
    text: str = ""  # empty for a constant, so that no message can repeat one
    value: Value = None
    arity: int = 0  # set by the parser


def tokenize(text: str) -> Iterator[Token]:
    if len(text) > _MAX_LENGTH:
        raise RuleError.at(
            _MAX_LENGTH + 1,
            f"a rule holds at most {_MAX_LENGTH:,} characters. Split it into several rules.",
        )
    if broken := re.search(r"[\0\ud800-\udfff]", text):
        raise RuleError.at(broken.start() + 1, "this is not a valid character. Remove it.")
    for match in _TOKEN.finditer(text):
        found, position = match[0], match.start() + 1
        following = text[match.end() : match.end() + 1]
        match match.lastgroup:
            case "newline":
                yield Token("newline", position)
            case "number":
                yield Token("constant", position, value=_number(found, following, position))
            case "quoted" if found[0] == "`":
                yield Token("name", position, _unquote(found, position))
            case "quoted" if following in ("d", "D", "t", "T"):
                raise RuleError.at(
                    position,
                    'SAS date and time constants are not allowed. Write "YYYY-MM-DD", '
                    '"YYYY-MM-DD HH:MM:SS", or a number of seconds for a time.',
                )
            case "quoted":
                yield Token("constant", position, value=_unquote(found, position))
            case "name" if found in _CONSTANTS:
                yield Token("constant", position, value=_CONSTANTS[found])
            case "name" if found in _RESERVED:
                raise RuleError.at(position, f"{found} is not allowed. {_RESERVED[found]}")
            case "name":
                yield Token("name", position, found)
            case "symbol" if found in _SYMBOLS:
                yield Token("symbol", position, found)
            case "symbol":
                raise RuleError.at(position, _stray(found))
    yield Token("end", len(text.rstrip()) + 1)


def spelt(column: str) -> str:
    """Return a column's name as a rule must write it."""
    is_plain = re.fullmatch(r"[^\W\d_][\w.]*", column)
    if is_plain and column not in _CONSTANTS and column not in _RESERVED:
        return column
    return "`" + re.sub(r"([`\\])", r"\\\1", column) + "`"


def _stray(symbol: str) -> str:
    if symbol in _SYMBOL_HINTS:
        return f"'{symbol}' is not allowed. {_SYMBOL_HINTS[symbol]}"
    if symbol in "\"'`":
        return f"this quote is never closed. Add the closing {symbol}."
    return (
        f"the character U+{ord(symbol):04X} is not allowed here. Remove it, or put the column's "
        "name in backquotes if it is part of one."
    )


def _number(text: str, following: str, position: int) -> int | float:
    if following.isalnum() or following in ("_", "."):
        raise RuleError.at(
            position,
            "this is not a decimal number. Put text in quotes, and a column's name that starts "
            "with a digit in backquotes.",
        )
    value = float(text.removesuffix("L"))
    return int(value) if text[-1] == "L" and value.is_integer() and value <= MAX_INTEGER else value


def _unquote(quoted: str, position: int) -> str:
    def decode(escape: re.Match[str]) -> str:
        letter = escape[0][1]
        if letter in _ESCAPES:
            return _ESCAPES[letter]
        code = int(escape["octal"] or "0", 8) or int((escape["hex"] or "0").strip("xuU{}"), 16)
        # Above 127, \x and octal escapes are bytes whose meaning depends on R's locale.
        if 0 < code < (0x110000 if letter in "uU" else 0x80) and not 0xD800 <= code <= 0xDFFF:
            return chr(code)
        raise RuleError.at(
            position + 1 + escape.start(),
            "this escape is not allowed. Type the character itself, or double the backslash.",
        )

    return _ESCAPE.sub(decode, quoted[1:-1])


# Postfix order. Nothing here recurses.


def parse(tokens: Iterable[Token]) -> list[Token]:
    """Return the tokens with each operator and call after the `arity` operands that it takes."""
    parser = _Parser()
    for token in tokens:
        parser.feed(token)
    return parser.output


class _Parser:
    def __init__(self) -> None:
        self.output: list[Token] = []
        self.operators: list[Token] = []  # waiting for their right side
        self.brackets: list[tuple[Token, int]] = []  # each open "(" or call, and operators below it
        self.previous = Token("end", 0)
        self.wants_value = True
        self.line_ended = False
        self.n_operators = 0

    def feed(self, token: Token) -> None:
        if token.kind == "newline":
            self.line_ended = not (self.wants_value or self.brackets)
            return
        if self.line_ended and token.kind != "end":
            _refuse(
                token,
                "R ends the rule at the line break before this. End the earlier line with its "
                "operator, or put the whole rule in parentheses.",
            )
        if self.wants_value:
            self._value(token)
        else:
            self._after_value(token)
        self.previous = token
        if len(self.operators) + len(self.brackets) > _MAX_NESTING:
            _refuse(token, f"the rule is nested more than {_MAX_NESTING} deep. Split it up.")

    def _value(self, token: Token) -> None:
        if token.kind in ("constant", "name"):
            self.output.append(token)
            self.wants_value = False
        elif token.text in _PREFIX:
            self._push(token._replace(kind="prefix", arity=1))
        elif token.text == "(":
            self.brackets.append((token, len(self.operators)))
        elif token.text == ")" and self.previous.text == "(" and self._in_call():
            self._close(0)
        elif token.kind == "end" and self.previous.kind == "end":
            _refuse(token, "the rule is empty. Write a condition, such as age < 18.")
        else:
            _refuse(token, "a value is missing here. Add a column's name, a number or quoted text.")

    def _after_value(self, token: Token) -> None:
        symbol = token.text if token.kind == "symbol" else ""
        if symbol in _INFIX:
            self._infix(token)
        elif symbol == "(" and self.previous.kind == "name":
            self._call(self.output.pop())
        elif symbol == ",":
            if not self._in_call():
                _refuse(token, "a list needs c before its '('. Write x %in% c(a, b).")
            self._flush()
            call, floor = self.brackets.pop()
            self.brackets.append((call._replace(arity=call.arity + 1), floor))
            self.wants_value = True
        elif symbol == ")":
            if not self.brackets:
                _refuse(token, "this ')' closes nothing. Remove it, or add its '('.")
            self._close(1)
        elif token.kind == "end":
            if self.brackets:
                _refuse(self.brackets[-1][0], "this bracket is never closed. Add its ')'.")
            self._flush()
        else:
            for word in (token, self.previous):
                hint = _OPERATOR_WORDS.get(word.text.lower())
                if hint and (word is token or word.text.lower() == "not"):
                    _refuse(word, f"'{word.text}' is not an operator. {hint}")
            _refuse(
                token,
                "an operator is missing before this. Join conditions with & or |, and separate "
                "the items of c() with commas.",
            )

    def _infix(self, token: Token) -> None:
        rank = _INFIX[token.text]
        self._flush(above=rank)
        # Only ^ groups from the right.
        chained = token.text != "^" and self._flush(above=rank - 1)
        if chained and token.text in COMPARISONS:
            _refuse(token, "comparisons cannot be chained. Write low < x & x < high.")
        self._push(token._replace(arity=2))
        self.wants_value = True

    def _call(self, name: Token) -> None:
        if name.text not in _FUNCTIONS:
            hint = _FUNCTION_HINTS.get(name.text.lower(), "Compute the value in the dataset.")
            _refuse(
                name,
                f"this function is not allowed; rules have is.na(), as.Date(), abs() and c(). "
                f"{hint}",
            )
        self.brackets.append((name._replace(kind="call"), len(self.operators)))
        self.wants_value = True

    def _close(self, last_arguments: int) -> None:
        self._flush()
        opener, _ = self.brackets.pop()
        if opener.kind == "call":
            arity = opener.arity + last_arguments
            if arity != 1 and opener.text != "c":
                _refuse(opener, f"{opener.text}() takes one value. Write {opener.text}(x).")
            self._count(opener)
            self.output.append(opener._replace(arity=arity))
        self.wants_value = False

    def _in_call(self) -> bool:
        return bool(self.brackets) and self.brackets[-1][0].kind == "call"

    def _push(self, operator: Token) -> None:
        self._count(operator)
        self.operators.append(operator)

    def _count(self, token: Token) -> None:
        self.n_operators += 1
        if self.n_operators > _MAX_OPERATORS:
            _refuse(
                token,
                f"a rule holds at most {_MAX_OPERATORS:,} operators and calls. List values with "
                "%in% c(), or split it into several rules.",
            )

    def _flush(self, above: int = 0) -> bool:
        """Output the innermost bracket's operators that bind tighter than `above`, if any do."""
        floor = self.brackets[-1][1] if self.brackets else 0
        before = len(self.operators)
        while len(self.operators) > floor:
            top = self.operators[-1]
            if (_PREFIX if top.kind == "prefix" else _INFIX)[top.text] <= above:
                break
            self.output.append(self.operators.pop())
        return len(self.operators) < before


def _refuse(token: Token, problem: str) -> NoReturn:
    raise RuleError.at(token.position, problem)
