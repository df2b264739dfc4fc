"""An analysis set as `_study.yml` declares it, and whether its cut still follows that."""

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from hvti_assets.errors import HvtiError, nearest
from hvti_assets.files.yaml_io import (
    NAME_PATTERN,
    NAME_RULE,
    Block,
    Names,
    as_list,
    is_reserved_by_windows,
    mistake,
)
from hvti_assets.names import ColumnNames
from hvti_assets.registry.config import CONFIG_NAME, MAIN, MAIN_ALIAS, canonical
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.stored import CutSidecar, read_sidecar
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import cuts_of, tagged_version
from hvti_assets.registry.version import Version

# The hash of an analysis set's declaration, equal to the one that R records.
#
# R hashes the declaration as its own YAML writer spells it. That spelling is produced here, not by
# PyYAML, which quotes and folds differently and whose upgrades must never make a set stale.

_WIDTH = 80
_BREAKS = "\n\u2028\u2029"
_UNPRINTABLE = r"[\0-\t\v-\x1f\x7f-\x9f\ud800-\udfff\ufeff\ufffe-\U0010ffff]"
_NEEDS_ESCAPES = re.compile(f"{_UNPRINTABLE}| [{_BREAKS}]")
_ESCAPED = re.compile(rf'{_UNPRINTABLE}|[{_BREAKS}"\\]')
_ESCAPES = dict(zip('\0\a\b\t\n\v\f\r\x1b"\\\x85\u2028\u2029', '0abtnvfre"\\NLP', strict=True))
_LOOKS_LIKE_SYNTAX = re.compile(
    rf"""^(---|\.\.\.|[ #,\[\]{{}}&*!|>'"%@`]|[-?]( |$))|:( |$)| #| $|[{_BREAKS}]"""
)
# Text that R would read back as something else. Its idea of a number is not PyYAML's.
_LOOKS_TYPED = re.compile(
    r"""|~|=|<<|null|Null|NULL|\.na(\.real|\.integer)?|\.(nan|NaN|NAN)|[-+]?\.(inf|Inf|INF)
    |[yYnN]|yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF
    |[-+]?(0x[\da-fA-F,]+|0[0-7,]*|[1-9][\d,]*)
    |[-+]?(\d[\d,]*)?\.([\d,]*|[\d.]*[eE][-+]\d+)
    |[-+]?\d[\d,]*(:[0-5]?\d)+(\.[\d,]*)?
    |\d{4}-\d\d-\d\d
    |\d{4}-\d\d-\d\d([Tt]\d\d:\d\d:\d\d(\.\d*)?|[ ]+\d\d:\d\d:\d\d(\.\d*)?[ ]+)(Z|[-+]\d\d(:\d\d)?)
    """,
    re.VERBOSE | re.ASCII,
)


def declaration_sha256(block: Mapping[str, object]) -> str:
    """Return the SHA-256 of one set's mapping, as loaded from `_study.yml`."""
    return hashlib.sha256(declaration_text(block).encode()).hexdigest()


def declaration_text(block: Mapping[str, object]) -> str:
    """Return the text that is hashed: keys sorted, lists in order, spelt as R spells them."""
    return _node(block, 0, 0)


def _collapse(value: object) -> object:
    """R cannot tell a list of one scalar from that scalar."""
    if not isinstance(value, list | tuple):
        return value
    items = [_collapse(item) for item in value]
    if len(items) == 1 and isinstance(items[0], str | int | float):
        return items[0]
    return items


def _node(value: object, indent: int, column: int) -> str:
    """Spell `value` from `column` to the end of its last line; later lines start at `indent`."""
    margin = " " * indent
    if isinstance(value, Mapping):
        keys = sorted(value, key=str)
        return margin.join(_entry(str(key), value[key], indent) for key in keys) or "{}\n"
    if isinstance(value, list):
        items = [_node(item, indent + 2, indent + 2) for item in value]
        if all(isinstance(item, float) for item in value):
            items = _floats(value)
        return margin.join("- " + item for item in items) or "[]\n"
    if value is None:
        return "~\n"
    if isinstance(value, bool):
        return "yes\n" if value else "no\n"
    if isinstance(value, int):
        return f"{value}\n" if abs(value) < 2**31 else ".na.integer\n"
    if isinstance(value, float):
        return _floats([value])[0]
    return _string(str(value), margin, column)


def _entry(key: str, value: object, indent: int) -> str:
    head = _string(key, "", 0).removesuffix("\n") + ":"
    value = _collapse(value)
    if value and isinstance(value, Mapping | list):
        inner = indent + 2 if isinstance(value, Mapping) else indent
        return f"{head}\n{' ' * inner}{_node(value, inner, inner)}"
    return f"{head} {_node(value, indent + 2, indent + len(head) + 1)}"


def _floats(values: list[float]) -> list[str]:
    """Once one number of a list needs an exponent, R gives one to all that follow it."""
    lines, style = [], ".7f"
    for value in values:
        if value and math.isfinite(value) and not -4 <= math.log10(abs(value)) < 7:
            style = ".7e"
        text = re.sub(r"(\.\d+?)0*(?=e|$)", r"\1", format(value, style))
        lines.append(text.replace("inf", ".inf").replace("nan", ".nan") + "\n")
    return lines


def _string(text: str, margin: str, column: int) -> str:
    if not _NEEDS_ESCAPES.search(text):
        if "\n" in text:
            if not text.endswith(" "):
                return _literal(text, margin)
        elif not (_LOOKS_TYPED.fullmatch(text) or _LOOKS_LIKE_SYNTAX.search(text)):
            return _fold(text, "", margin, column)
        elif not re.search(f"[{_BREAKS}] ", text):
            return _fold(text.replace("'", "''"), "'", margin, column)
    return _fold(_ESCAPED.sub(_escape, text), '"', margin, column)


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    digits = f"x{code:02X}" if code < 256 else f"u{code:04X}" if code < 65536 else f"U{code:08X}"
    return "\\" + _ESCAPES.get(match[0], digits)


def _literal(text: str, margin: str) -> str:
    breaks = len(text) - len(text.rstrip(_BREAKS))
    chomp = "-" if not breaks else "+" if breaks > 1 or len(text) == 1 else ""
    body = re.sub(f"[^{_BREAKS}]+", lambda line: margin + line[0], text)
    hint = "2" if text[0] in " " + _BREAKS else ""
    return f"|{hint}{chomp}\n{body}" + ("" if breaks else "\n")


def _fold(text: str, quote: str, margin: str, column: int) -> str:
    """Break lines at the first space past the width. Only double quotes can split a run of them."""
    out, column, end = [quote], column + len(quote), 0
    for piece in re.findall(f" +|[{_BREAKS}]+|[^ {_BREAKS}]+", text):
        start, end = end, end + len(piece)
        can_break = 0 < start < len(text) - 1 and (piece == " " or quote == '"')
        if piece[0] in _BREAKS:
            piece, column = piece + margin, len(margin)
        elif piece[0] == " " and column > _WIDTH and can_break:
            piece = "\n" + margin + ("\\" + piece[1:] if len(piece) > 1 else "")
            column = len(piece) - 1
        else:
            column += len(piece)
        out.append(piece)
    return "".join(out) + quote + "\n"


# The declaration


def _rule_text(value: Any) -> Any:
    return str(value).upper() if isinstance(value, bool) else value


class Exclusion(Block):
    reason: str
    when: Annotated[str, BeforeValidator(_rule_text)]


class Expected(Block):
    n: int | None = None
    n_events: int | None = None
    n_censored: int | None = None
    n_other_events: int | None = None
    n_event_missing: int | None = None


class Declaration(Block):
    id: Names
    vars: Names
    event: str | None = None
    """A column in which 1 is the event."""
    censor: str | None = None
    """A column in which 0 is the event."""
    exclude: Annotated[list[Exclusion], BeforeValidator(as_list)] = Field(default_factory=list)
    expect: Expected = Field(default_factory=Expected)
    parent: str = MAIN
    at: str | None = None
    """The tag whose version of the parent is cut."""

    @property
    def outcome_key(self) -> str:
        return "censor" if self.censor else "event"

    @property
    def outcome(self) -> str | None:
        """The column that tells events from censored rows."""
        return self.censor or self.event


@dataclass(frozen=True)
class AnalysisSet:
    name: str
    declaration: Declaration
    sha256: str
    """The declaration's hash."""
    parent: Dataset
    refusal: str | None
    """Why it must not be cut as it is declared. A cut from an earlier release still opens."""

    @property
    def file(self) -> str:
        return f"{self.name}.parquet"


def declared_set(study: StudyFolder, name: str) -> AnalysisSet:
    sets, path = study.config.analysis_sets, study.root / CONFIG_NAME
    name = name if name in sets else name.lower()
    if name not in sets and canonical(name) in study.datasets:
        raise HvtiError(f"{name} is a dataset, not an analysis set. Run `hvti register {name}`.")
    if name not in sets:
        advice = nearest(name, sets) or " Declare it under `analysis_sets`."
        raise HvtiError(f"{path} declares no analysis set '{name}'.{advice}")
    block = f"analysis_sets.{name}"
    declaration = Declaration.checked(sets[name], path, block)
    if problem := _name_problem(study, name) or _problem(study, declaration):
        raise mistake(path, block, problem)
    parent = study.dataset(declaration.parent)
    refusal = _refusal(name, declaration)
    refusal = refusal and str(mistake(path, block, refusal))
    return AnalysisSet(name, declaration, declaration_sha256(sets[name]), parent, refusal)


def declared_id(study: StudyFolder, name: str) -> list[str]:
    """Return the `id` of a set, whatever else is wrong with it. Nothing if it is not declared."""
    block = study.config.analysis_sets.get(name)
    return list(map(str, as_list(block.get("id")))) if isinstance(block, dict) else []


def _name_problem(study: StudyFolder, name: str) -> str | None:
    if not NAME_PATTERN.fullmatch(name):
        return f"needs another name: it must {NAME_RULE}"
    taken = {MAIN, MAIN_ALIAS, *study.datasets}
    taken.update(d.stem.lower() for d in study.datasets.values() if not d.problem)
    taken |= study.manifest.stems(except_set=name)
    return "needs another name: a dataset or a version has this one" if name in taken else None


def _problem(study: StudyFolder, declaration: Declaration) -> str | None:
    columns = [name.lower() for name in declaration.vars]
    reasons = [rule.reason for rule in declaration.exclude]
    if canonical(declaration.parent) not in study.datasets:
        advice = nearest(declaration.parent, study.datasets) or " Name one with `parent:`."
        return f"is cut from '{declaration.parent}', which is not a dataset.{advice}"
    if len(set(columns)) < len(columns):
        return f"lists {next(name for name in columns if columns.count(name) > 1)} twice in `vars`"
    if len(set(reasons)) < len(reasons):
        return "gives two `exclude` rules the same reason"
    return _outcome_problem(declaration)


def _outcome_problem(declaration: Declaration) -> str | None:
    outcome, kept = declaration.outcome, ColumnNames(declaration.vars)
    if declaration.event and declaration.censor:
        return "has both an `event` and a `censor`, and can be counted by only one"
    if outcome and outcome not in kept:
        return (
            f"has the `{declaration.outcome_key}` {outcome}, which is not in `vars`."
            f"{kept.suggestion(outcome)}"
        )
    if not outcome and declaration.expect.model_fields_set - {"n"}:
        return "can `expect` counts of events only with an `event` or a `censor`"
    return None


def _refusal(name: str, declaration: Declaration) -> str | None:
    if is_reserved_by_windows(name):
        return "needs another name: Windows cannot open a file with this one"
    if declaration.event and declaration.event.lower() == "cnsr":
        return (
            f"has the `event` {declaration.event}, but in ADaM 0 is the event and 1 is "
            f"censored, so the counts would be swapped. Write `censor: {declaration.event}` "
            "instead"
        )
    return None


# Whether an analysis set's cut is of its parent's current version, as it is now declared.


@dataclass(frozen=True)
class SetState:
    declared: AnalysisSet
    cut: Version
    sidecar: CutSidecar
    parent: Version | None
    """The version that it would now be cut from."""

    @property
    def has_current_parent(self) -> bool:
        """Compare checksums alone, so that copying a study makes nothing stale."""
        if self.declared.declaration.at:
            return self.parent is not None and self.parent.sha256 == self.sidecar.parent.sha256
        return self.declared.parent.is_at(self.sidecar.parent.sha256)

    @property
    def is_redeclared(self) -> bool:
        return self.sidecar.declaration_sha256 != self.declared.sha256


def set_state(study: StudyFolder, name: str) -> SetState | None:
    """Judge a declared set's current cut. Return None if it has none."""
    declared, cuts = declared_set(study, name), cuts_of(study, name)
    if not cuts:
        return None
    sidecar = read_sidecar(study.layout, cuts[0])
    return SetState(declared, cuts[0], sidecar, parent_version(study, declared))


def parent_version(study: StudyFolder, declared: AnalysisSet) -> Version | None:
    """Return the version that a set is to be cut from: the current one, or its tag's."""
    parent, tag_name = declared.parent, declared.declaration.at
    if tag_name is None:
        return parent.current
    try:
        return tagged_version(study, parent.name, tag_name)
    except HvtiError as error:
        at = f"analysis_sets.{declared.name}.at"
        raise mistake(study.root / CONFIG_NAME, at, f"cannot be used. {error}") from None
