"""Compile a rule against a schema, and keep rows by it where R and SAS would agree."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.errors import count, listing
from hvti_assets.rules import operators
from hvti_assets.rules.kernels import null_where
from hvti_assets.rules.parser import COMPARISONS, RuleError, Token, parse, spelt, tokenize
from hvti_assets.rules.terms import Choices, Columns, Kind, Part, Term, apply, as_date, decoded

_CONSTANT_KINDS: dict[type, Kind] = {int: Kind.INTEGER, float: Kind.NUMBER, str: Kind.TEXT}


# Readings in which blank text is missing. To R it is text like any other.
#
# Text is blank if it is missing, empty or all spaces. In these readings all such text, in columns
# and in constants, becomes NA. That settles is.na() and %in%, and leaves only == and != to define.


class Reading(Enum):
    R = auto()
    SAS = auto()
    """Blank text is missing, and differs from any other text."""
    CHECK = auto()
    """Blank text is missing, and comparing it with other text gives NA."""


def _is_blank(text: pa.Array) -> pa.Array:
    return pc.equal(pc.utf8_rtrim(text, " "), "").fill_null(True)


def _as_missing(term: Term) -> Term:
    """Return a column or a constant with NA in place of its blank text."""
    if term.kind is not Kind.TEXT:
        return term
    read = term.function
    if read is None:
        return term if str(term.value).strip(" ") else replace(term, value=None)

    def read_without_blanks(column: pa.Array) -> pa.Array:
        text = read(column)
        return null_where(_is_blank(text), text)

    return replace(term, function=read_without_blanks)


def _compare_texts(operator: str, position: int, left: Term, right: Term, reading: Reading) -> Term:
    """Compare two texts with == or !=. A comparison with "" asks whether the other is missing."""
    for side, other in ((left, right), (right, left)):
        if side.is_constant and side.value is None:
            missing = operators.is_na(position, other)
            return missing if operator == "==" else operators.logic("!", position, missing)
    if reading is Reading.SAS:
        left, right = _as_empty(left), _as_empty(right)
    return operators.compare(operator, position, left, right)


def _as_empty(term: Term) -> Term:
    return apply(Kind.TEXT, term.position, lambda text: text.fill_null(""), term)


# Types


Operation = tuple[str, list[Part]]
"""An operator and its operands."""


def _typed_term(
    postfix: Iterable[Token],
    schema: pa.Schema,
    reading: Reading,
    operations: list[Operation] | None = None,
) -> Term:
    """Turn a parsed rule into one term, or refuse its types. Each step is added to `operations`."""
    columns = Columns(schema)
    stack: list[Part] = []
    for token in postfix:
        if token.kind in ("constant", "name"):
            term = _value(token, columns)
            stack.append(term if reading is Reading.R else _as_missing(term))
        else:
            first = len(stack) - token.arity
            if operations is not None:
                operations.append((token.text, stack[first:]))
            stack[first:] = [_operate(token.text, token.position, stack[first:], reading)]
    result = _single(stack.pop())
    if result.kind is not Kind.LOGICAL:
        raise RuleError.at(
            result.position,
            f"the rule gives {result.kind.value}, not TRUE or FALSE. Compare it with something, "
            "as in x == 1.",
        )
    return result


def _value(token: Token, columns: Columns) -> Term:
    if token.kind == "name":
        return columns.term(token.text, token.position)
    kind = _CONSTANT_KINDS.get(type(token.value), Kind.LOGICAL)
    value = float(token.value) if type(token.value) is int else token.value
    return Term(kind, token.position, value)


def _operate(operator: str, position: int, parts: list[Part], reading: Reading) -> Part:
    match operator, parts:
        case "c", _:
            return operators.combine(position, parts)
        case "%in%", [left, right]:
            return operators.is_in(position, _single(left), right)
        case "as.Date", [Choices(items=items, ranges=())] if all(
            item.kind is not Kind.DATE for item in items
        ):
            return Choices(position, tuple(as_date(item, position) for item in items))
    terms = [_single(part) for part in parts]
    if operator == ":":
        return operators.whole_range(position, *terms)
    if operator == "as.Date":
        return as_date(terms[0], position)
    if operator == "is.na":
        return operators.is_na(position, *terms)
    if operator in ("!", "&", "|"):
        return operators.logic(operator, position, *terms)
    are_texts = all(term.kind is Kind.TEXT for term in terms)
    if reading is not Reading.R and operator in ("==", "!=") and are_texts:
        return _compare_texts(operator, position, terms[0], terms[1], reading)
    if operator in COMPARISONS:
        return operators.compare(operator, position, *terms)
    if len(terms) == 1:
        return operators.sign(operator, position, *terms)
    return operators.arithmetic(operator, position, *terms)


def _single(part: Part) -> Term:
    if isinstance(part, Choices):
        raise RuleError.at(
            part.position,
            "a list or range belongs directly after %in%; elsewhere R would recycle it down the "
            "rows. Write x %in% c(a, b), or !(x %in% c(a, b)) for the opposite.",
        )
    return part


# Compiled rules


class Rule:
    """A checked condition. `columns` names those that it reads, as the schema spells them."""

    def __init__(self, text: str, schema: pa.Schema, reading: Reading) -> None:
        self._postfix, self._schema = parse(tokenize(text)), schema
        self.operations: list[Operation] = []
        self._steps = _in_order(_typed_term(self._postfix, schema, reading, self.operations))
        kinds = {step.column: step.kind for step in self._steps if step.column is not None}
        self.columns: tuple[str, ...] = tuple(kinds)
        self.text_columns = tuple(name for name, kind in kinds.items() if kind is Kind.TEXT)

    def evaluate(self, batch: pa.RecordBatch) -> pa.BooleanArray:
        """Return one value per row, null for NA. Raise RuleError for values with no sure answer."""
        return _run(self._steps, batch)

    def evaluate_as_sas(self, batch: pa.RecordBatch) -> pa.BooleanArray:
        """Evaluate with blank text as a SAS programmer means it. All else is as in R."""
        return _run(self._sas_steps, batch)

    @cached_property
    def _sas_steps(self) -> list[Term]:
        return _in_order(_typed_term(self._postfix, self._schema, Reading.SAS))


def compile_rule(text: str, schema: pa.Schema, *, blank_is_missing: bool = False) -> Rule:
    """Parse a rule, find its columns in `schema` and check its types, or raise RuleError.

    With `blank_is_missing`, as in a declared check, blank text is NA in columns and in lists, and
    `x == ""` is `is.na(x)`.
    """
    return Rule(text, schema, Reading.CHECK if blank_is_missing else Reading.R)


def _in_order(condition: Term) -> list[Term]:
    """List operands before their operator. A long chain of | is too deep to recurse into."""
    steps, waiting = [], [condition]
    while waiting:
        steps.append(waiting.pop())
        waiting += steps[-1].operands
    return steps[::-1]


def _run(steps: list[Term], batch: pa.RecordBatch) -> pa.BooleanArray:
    stack: list[pa.Array] = []
    for step in steps:
        if step.function is None:  # Text stays a scalar: a copy per row could be large.
            is_text = step.kind is Kind.TEXT
            stack.append(pa.scalar(step.value) if is_text else step.repeat(batch.num_rows))
        elif step.column is not None:
            stack.append(step.function(batch.column(step.column)))
        else:
            first = len(stack) - len(step.operands)
            stack[first:] = [step.function(*stack[first:])]
    return stack.pop()


# Constants that few rows have, and that may therefore stand for a patient


class _Equality:
    """Counts the rows that have each of the constants that one test names."""

    def __init__(self, subject: Term, matches: Term, n_constants: int) -> None:
        self._subject, self._matches = _in_order(subject), _in_order(matches)
        self._n_constants, self._counts = n_constants, Counter[object]()

    def add(self, batch: pa.RecordBatch) -> None:
        found = _run(self._subject, batch).filter(_run(self._matches, batch))
        if self._n_constants == 1:
            self._counts[None] += len(found)
        else:
            self._counts.update(dict(row.values() for row in found.value_counts().to_pylist()))

    def fewest(self) -> int:
        return min(self._counts.values()) if len(self._counts) >= self._n_constants else 0


class ConstantCounts:
    """Follows a rule's tests of ==, != and %in% through a table. A range counts as one constant."""

    def __init__(self, rule: Rule) -> None:
        self._tests = [test for step in rule.operations for test in _equalities(*step)]

    def counting(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for test in self._tests:
                test.add(batch)
            yield batch

    def has_one_under(self, n_rows: int) -> bool:
        return any(test.fewest() < n_rows for test in self._tests)


def _equalities(operator: str, operands: list[Part]) -> Iterator[_Equality]:
    if operator not in ("==", "!=", "%in%"):
        return
    subject, other = operands
    if operator != "%in%" and _single(subject).is_constant:
        subject, other = other, subject
    subject = _single(subject)
    if subject.is_constant or (isinstance(other, Term) and not other.is_constant):
        return
    at = subject.position
    choices = operators.combine(at, [other])
    # NA and blank text are nobody's value.
    items = {item.value: item for item in choices.items if _as_missing(item).value is not None}
    if items and operator != "%in%":
        yield _Equality(subject, operators.compare("==", at, subject, *items.values()), 1)
    elif items:
        listed = Choices(at, tuple(items.values()))
        yield _Equality(subject, operators.is_in(at, subject, listed), len(items))
    for span in choices.ranges:
        yield _Equality(subject, operators.is_in(at, subject, Choices(at, ranges=(span,))), 1)


# Keeping rows


class _Disagreement:
    """Counts the rows that one reading of a rule keeps and the other does not."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self.n_rows = 0
        self._blanks: Counter[str] = Counter()
        self._has_spaces = False

    def add(self, batch: pa.RecordBatch, disputed: pa.BooleanArray) -> None:
        if not disputed.true_count:
            return
        self.n_rows += disputed.true_count
        for name in self._rule.text_columns:
            text = decoded(batch[name]).cast(pa.large_string()).filter(disputed)
            blank = _is_blank(text)
            self._blanks[name] += blank.true_count
            self._has_spaces |= pc.and_(blank, pc.not_equal(text, "")).true_count > 0

    def explanation(self) -> str:
        names = [name for name, n_blank in self._blanks.most_common() if n_blank]
        column = spelt(names[0])
        spaces = ""
        if self._has_spaces:
            spaces = ' Some of the text is only spaces: list it beside "", as in c("", " ", NA).'
        return (
            f"R and SAS would disagree on {count(self.n_rows, 'row')} with blank text in "
            f'{listing(names)}, since only R tells "" from NA. Write what means the same in both: '
            f'{column} %in% c("", NA) for blank text, and !({column} %in% "value") for any but '
            f"one value, blanks included.{spaces}"
        )


class _Kept(NamedTuple):
    batch: pa.RecordBatch
    positions: pa.Int64Array
    """Each row's place among all the rows given, from 0."""


def filter_batches(batches: Iterable[pa.RecordBatch], rule: Rule) -> Iterator[_Kept]:
    """Yield the rows for which `rule` is TRUE. Use none of them until the last has come.

    If the two readings disagree, the rest is read only for the count, and RuleError is raised.
    """
    disagreement, start = _Disagreement(rule), 0
    for batch in batches:
        keep = rule.evaluate(batch).fill_null(False)
        if rule.text_columns:
            disagreement.add(batch, pc.xor(keep, rule.evaluate_as_sas(batch).fill_null(False)))
        if not disagreement.n_rows:
            positions = pc.add(pc.indices_nonzero(keep).cast(pa.int64()), start)
            yield _Kept(batch.filter(keep), positions)
        start += len(batch)
    if disagreement.n_rows:
        raise RuleError(disagreement.explanation())


class ExclusionError(RuleError):
    """One of several rules cannot be used."""

    def __init__(self, number: int, problem: object) -> None:
        super().__init__(f"`exclude` rule {number} cannot be used. {problem}")


class Exclusions:
    """Rules applied in order, batch after batch. The first that is TRUE claims a row."""

    def __init__(self, texts: Sequence[str], schema: pa.Schema) -> None:
        self._rules: list[Rule] = []
        for number, text in enumerate(texts, 1):
            try:
                self._rules.append(compile_rule(text, schema))
            except RuleError as error:
                raise ExclusionError(number, error) from None
        self.columns = [name for rule in self._rules for name in rule.columns]
        self._disagreements = [_Disagreement(rule) for rule in self._rules]
        self.n_excluded = [0] * len(texts)
        self.n_missing = [0] * len(texts)
        """For each rule, the rows that reached it and for which it gave NA."""

    def remaining(self, batch: pa.RecordBatch) -> pa.BooleanArray:
        """Say which rows no rule claims."""
        left_by_r = left_by_sas = pa.repeat(True, len(batch))
        claims = []
        for index, rule in enumerate(self._rules):
            try:
                in_r = rule.evaluate(batch)
                in_sas = rule.evaluate_as_sas(batch) if rule.text_columns else in_r
            except RuleError as error:
                raise ExclusionError(index + 1, error) from None
            by_r = pc.and_(left_by_r, in_r.fill_null(False))
            by_sas = pc.and_(left_by_sas, in_sas.fill_null(False))
            self.n_excluded[index] += by_r.true_count
            self.n_missing[index] += pc.and_(left_by_r, in_r.is_null()).true_count
            left_by_r, left_by_sas = pc.and_not(left_by_r, by_r), pc.and_not(left_by_sas, by_sas)
            claims.append(pc.or_(by_r, by_sas))
        # A row that both readings exclude, even by different rules, is not in dispute.
        disputed = pc.xor(left_by_r, left_by_sas)
        for disagreement, claimed in zip(self._disagreements, claims, strict=True):
            disagreement.add(batch, pc.and_(disputed, claimed))
        return left_by_r

    def require_agreement(self) -> None:
        """After the last batch, refuse the first rule on which the two readings disagreed."""
        for number, disagreement in enumerate(self._disagreements, 1):
            if disagreement.n_rows:
                raise ExclusionError(number, disagreement.explanation())
