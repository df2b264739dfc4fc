"""Decide what each operator means for the kinds of its operands, or refuse them."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.rules import kernels, terms
from hvti_assets.rules.parser import RuleError
from hvti_assets.rules.terms import (
    MOMENTS,
    NUMBERS,
    SPANS,
    WHOLE,
    Choices,
    Kind,
    Part,
    Term,
    apply,
    decoded,
)

_NUMBER_FIRST = {("+", kind) for kind in MOMENTS} | {(op, kind) for op in "+-*" for kind in SPANS}
_NUMBER_SECOND = _NUMBER_FIRST | {("-", kind) for kind in MOMENTS} | {("/", kind) for kind in SPANS}
_NO_NUMBER = {
    (Kind.DATE, "-", Kind.DATE): Kind.DAYS,
    (Kind.SECONDS, "+", Kind.DATETIME): Kind.DATETIME,
    **{(Kind.DATETIME, op, Kind.SECONDS): Kind.DATETIME for op in "+-"},
    **{(kind, op, kind): kind for op in "+-" for kind in SPANS},
}


def number(term: Term) -> Term:
    if term.kind is Kind.LOGICAL:
        return apply(Kind.INTEGER, term.position, kernels.number, term)
    return term


def logic(operator: str, position: int, *operands: Term) -> Term:
    function = {"!": pc.invert, "&": pc.and_kleene, "|": pc.or_kleene}[operator]
    return apply(Kind.LOGICAL, position, function, *(_truth(operator, term) for term in operands))


def _truth(operator: str, term: Term) -> Term:
    if term.kind is Kind.LOGICAL:
        return term
    if term.kind in NUMBERS:
        return apply(Kind.LOGICAL, term.position, kernels.truth, term)
    raise RuleError.at(
        term.position,
        f"{operator} needs a condition, but this is {term.kind.value}. Write the comparison in "
        "full, or list alternatives as x %in% c(a, b).",
    )


def is_na(position: int, term: Term) -> Term:
    if term.column is None or term.kind is not Kind.WIDE:
        return apply(Kind.LOGICAL, position, kernels.is_na, term)
    # On the stored column, whose values may have no exact float.
    return Term(
        Kind.LOGICAL, position, function=lambda x: kernels.is_na(decoded(x)), column=term.column
    )


def sign(operator: str, position: int, term: Term) -> Term:
    """Unary minus and plus, and abs()."""
    if term.kind not in NUMBERS | SPANS:
        raise RuleError.at(
            position,
            f"{operator} needs a number, not {term.kind.value}. Apply it to a numeric column or "
            "to a difference of dates.",
        )
    term = number(term)
    if operator == "+":
        return term
    if operator == "-" and term.kind in WHOLE:  # An integer has no -0.
        return apply(term.kind, position, partial(pc.subtract, 0.0), term)
    return apply(term.kind, position, pc.negate if operator == "-" else pc.abs, term)


def compare(operator: str, position: int, left: Term, right: Term) -> Term:
    if left.is_na or right.is_na:
        return Term(Kind.LOGICAL, position)
    left, right = _read_as_moment(left, right), _read_as_moment(right, left)
    kinds = {left.kind, right.kind}
    if not _are_comparable(left.kind, right.kind):
        raise _mismatch(position, left.kind, right.kind)
    if kinds == {Kind.TEXT} and operator not in ("==", "!="):
        raise RuleError.at(
            position,
            "the order of text depends on R's locale. List the values with %in% c(), or wrap "
            "a column of ISO dates in as.Date().",
        )
    left, right = number(left), number(right)
    if kinds == {Kind.DAYS}:
        left, right = _in_seconds(left), _in_seconds(right)
    return apply(Kind.LOGICAL, position, partial(kernels.compare, operator), left, right)


def _are_comparable(left: Kind, right: Kind) -> bool:
    """A kind goes with itself, and a number with any other number or with a span of time."""
    kinds = {left, right}
    return left is right or (bool(kinds & NUMBERS) and kinds <= NUMBERS | SPANS)


def _mismatch(position: int, left: Kind, right: Kind) -> RuleError:
    kinds = {left, right}
    if kinds == MOMENTS:
        remedy = "Wrap the datetime in as.Date() to compare days."
    elif Kind.TEXT in kinds and kinds & MOMENTS:
        remedy = "Wrap the text in as.Date(), and any datetime too."
    elif kinds & MOMENTS:
        remedy = 'Compare it with a date in quotes, as "YYYY-MM-DD", or subtract another date.'
    elif Kind.SECONDS in kinds:
        remedy = "Compare a time with a number of seconds, such as 8 * 3600."
    else:
        remedy = "Put quotes around values for a text column, and none around numbers."
    return RuleError.at(position, f"{left.value} cannot be compared with {right.value}. {remedy}")


def _read_as_moment(term: Term, other: Term) -> Term:
    if term.kind is Kind.TEXT and term.is_constant and other.kind in MOMENTS:
        return terms.constant(term, other.kind)
    return term


def arithmetic(operator: str, position: int, left: Term, right: Term) -> Term:
    left, right = number(left), number(right)
    kind = _result_kind(operator, left.kind, right.kind)
    if kind is None:
        raise RuleError.at(
            position,
            f"{operator} cannot combine {left.kind.value} with {right.kind.value}. "
            + _arithmetic_remedy({left.kind, right.kind}),
        )
    if left.kind is right.kind is Kind.DATE:
        difference = _compute("-", Kind.SECONDS, position, _in_seconds(left), _in_seconds(right))
        return _compute("/", kind, position, difference, Term(Kind.NUMBER, position, 86400.0))
    result = _compute(operator, kind, position, left, right)
    if kind in WHOLE:
        return apply(kind, position, partial(kernels.integer, position, kind is Kind.WIDE), result)
    return result


def _result_kind(operator: str, left: Kind, right: Kind) -> Kind | None:
    kinds = {left, right}
    if kinds <= WHOLE and operator not in ("/", "^"):
        return Kind.WIDE if Kind.WIDE in kinds else Kind.INTEGER
    if kinds <= NUMBERS:
        return Kind.NUMBER
    if left in NUMBERS:
        return right if (operator, right) in _NUMBER_FIRST else None
    if right in NUMBERS:
        return left if (operator, left) in _NUMBER_SECOND else None
    return _NO_NUMBER.get((left, operator, right))


def _arithmetic_remedy(kinds: set[Kind]) -> str:
    if Kind.TEXT in kinds:
        return "Remove the quotes from a number, or wrap a date in as.Date()."
    if Kind.DATETIME in kinds:
        return (
            "R picks the unit of a difference of datetimes from the data. Write "
            "as.Date(a) - as.Date(b) for days, or add seconds, as in a > b + 3600."
        )
    return (
        "Add days to a date or subtract two dates; a difference or a time allows + - * / with "
        "a number."
    )


def _compute(operator: str, kind: Kind, position: int, left: Term, right: Term) -> Term:
    return apply(kind, position, partial(kernels.arithmetic, operator, position), left, right)


def _in_seconds(days: Term) -> Term:
    """R subtracts dates and compares their differences in seconds, which can round a fraction."""
    return apply(Kind.SECONDS, days.position, partial(pc.multiply, 86400.0), days)


# %in% and its lists: c() and ranges


def combine(position: int, parts: Sequence[Part]) -> Choices:
    items: list[Term] = []
    ranges: list[tuple[float, float]] = []
    for part in parts:
        if isinstance(part, Choices):
            items += part.items
            ranges += part.ranges
        elif part.is_constant:
            items.append(part)
        else:
            raise RuleError.at(
                part.position,
                "a list holds constants only; R would search the whole column. Write "
                "x == a | x == b to compare within a row.",
            )
    return Choices(position, tuple(items), tuple(ranges))


def whole_range(position: int, first: Term, last: Term) -> Choices:
    ends = []
    for term in map(number, (first, last)):
        end = term.value if term.kind in NUMBERS else None
        if not (isinstance(end, float) and end.is_integer() and abs(end) < 10**15):
            raise RuleError.at(
                position,
                "a range needs two whole numbers of at most 15 digits. Otherwise write "
                "x >= low & x <= high.",
            )
        ends.append(end)
    return Choices(position, ranges=((min(ends), max(ends)),))


def is_in(position: int, left: Term, right: Part) -> Term:
    choices = combine(position, [right])
    if left.kind in (Kind.DATETIME, Kind.SECONDS):
        raise RuleError.at(
            position,
            f"versions of R disagree on %in% for {left.kind.value}. Compare with ==, or wrap "
            "a datetime in as.Date().",
        )
    if left.is_na:
        return Term(Kind.LOGICAL, position, any(item.value is None for item in choices.items))
    left = number(left)
    wanted = NUMBERS if left.kind in NUMBERS or left.kind is Kind.DAYS else {left.kind}
    if choices.ranges and Kind.NUMBER not in wanted:
        raise _mismatch(right.position, left.kind, Kind.NUMBER)
    for item in choices.items:
        # A plain NA in first place makes R's c() forget that the rest are dates.
        leading_na = item is choices.items[0] and item.is_na and len(choices.items) > 1
        if left.kind is Kind.DATE and (item.kind is Kind.TEXT or leading_na):
            raise RuleError.at(
                item.position,
                "versions of R disagree on matching dates with this. Write the list as "
                'as.Date(c("YYYY-MM-DD", "YYYY-MM-DD")).',
            )
        if item.kind not in wanted and not item.is_na:
            raise _mismatch(item.position, left.kind, item.kind)
    listed = [float(t.value) if isinstance(t.value, bool) else t.value for t in choices.items]
    values = pa.array(listed, left.kind.storage)
    if left.kind is not Kind.TEXT:
        kernels.no_nan(position, values)
        if values.null_count and left.column is None:
            left = apply(left.kind, position, partial(kernels.no_nan, position), left)
    if left.kind in (Kind.DATE, Kind.DAYS):
        kernels.whole_days(position, values)
        left = apply(left.kind, position, partial(kernels.whole_days, position), left)
    return apply(Kind.LOGICAL, position, partial(kernels.is_in, values, choices.ranges), left)
