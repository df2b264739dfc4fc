"""YAML that means the same to R's reader as to ours, and models to check what people write.

The two disagree on bare words (`n`, `no`), on dates and on odd numbers. So only true, false and
ordinary numbers are typed here, everything else is text, and doubtful text is quoted on writing.
"""

import difflib
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)

from hvti_assets.errors import HvtiError, nearest

MAX_BYTES = 64 << 20
_MAX_DEPTH = 50
_MAX_NODES = 5_000_000

_NA = re.compile(r"\.na(\.\w+)?$")
_DOUBTFUL = re.compile(r"[yYnN]$|\.na(\.\w+)?$|[-+]?0[xo]|[-+.\d][-+.,_:\deE]*$")
_TAG = "tag:yaml.org,2002:"
_STANDARD = yaml.resolver.Resolver()

_COMMA_HINT = "Inside { }, text with a comma needs quotes"

NAME_PATTERN = re.compile(r"[a-z][a-z0-9_]*")
NAME_RULE = "start with a lower-case letter and hold only lower-case letters, digits and _"


def _could_be_a_setting(key: str) -> bool:
    """Say whether a key may be named in a message.

    Inside { }, a comma ends text that has no quotes, and the rest of it becomes keys. That text
    may be a rule or a query that lists patients.
    """
    return bool(re.fullmatch(r"[A-Za-z_][A-Za-z_-]*\d?", key))


class Bare(str):
    """Text that stood unquoted in a file, and so must stand unquoted when it is rewritten."""

    @property
    def is_na(self) -> bool:
        return bool(_NA.match(self))


@lru_cache(maxsize=4096)
def _standard_tag(text: str) -> str:
    resolve: Any = _STANDARD.resolve
    return str(resolve(yaml.ScalarNode, text, (True, False)))


@lru_cache(maxsize=4096)
def _is_doubtful(text: str) -> bool:
    return bool(_DOUBTFUL.match(text)) or _standard_tag(text) != _TAG + "str"


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value} is given twice"
                    if value.value == "" or not _could_be_a_setting(key.value):
                        problem = f"a key is given twice. {_COMMA_HINT}"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_text(self, node: yaml.ScalarNode) -> str | None:
        return None if not node.style and _NA.match(node.value) else str(node.value)


class _SpellingLoader(_Loader):
    def construct_text(self, node: yaml.ScalarNode) -> str:
        return Bare(node.value) if not node.style and _is_doubtful(node.value) else str(node.value)


for _name, _pattern, _starts in (
    ("null", "~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("bool", "true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", r"[-+]?(0|[1-9]\d{0,30})", "-+0123456789"),
    ("float", r"[-+]?(\d+\.\d*|\.\d+)([eE][-+]\d+)?", "-+.0123456789"),
    ("merge", "<<", "<"),
):
    _add: Any = _Loader.add_implicit_resolver
    _add(_TAG + _name, re.compile(f"(?:{_pattern})$"), list(_starts))
for _loader in (_Loader, _SpellingLoader):
    _loader.add_constructor(_TAG + "str", _loader.construct_text)


class _Dumper(yaml.CSafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        if isinstance(text, Bare):
            return self.represent_scalar(_standard_tag(text), str(text))
        # A name that is not valid UTF-8 arrives with surrogates, which YAML cannot hold.
        text = text.encode(errors="replace").decode()
        return self.represent_scalar(_TAG + "str", text, "'" if _is_doubtful(text) else None)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(Bare, _Dumper.represent_text)


def dump_yaml(document: object) -> bytes:
    return yaml.dump(
        document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=200, encoding="utf-8"
    )


def read_limited(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def parse_yaml(data: bytes, keep_spelling: bool = False) -> Any:
    """Parse a document, or raise ValueError with the cause."""
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES >> 20} MB")
    try:
        _check_size(data)
        return _load(data, _SpellingLoader if keep_spelling else _Loader)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        met_a_tag = "tag" in f"{error.problem}{error.context}"
        hint = " (text that starts with ! needs quotes)" if met_a_tag else ""
        # The tag is left out, since it is the start of a rule and rules may hold identifiers.
        problem = (error.problem or "").partition(" for the tag")[0]
        raise ValueError(f"it is not valid YAML{line}: {problem}{hint}") from None
    except yaml.YAMLError:
        raise ValueError("it is not UTF-8 text") from None


def _load(data: bytes, loader: type[_Loader]) -> Any:
    try:
        return yaml.load(data, loader)
    except (ValueError, LookupError, AttributeError):  # These quote the text, as for `!!int x`.
        raise yaml.MarkedYAMLError(problem="a value does not fit its tag") from None


def read_yaml(path: Path) -> Any:
    """Read a file that people edit by hand."""
    try:
        return parse_yaml(read_limited(path))
    except ValueError as error:
        raise HvtiError(f"{path} cannot be read: {error}. Mend it and try again.") from None


def _check_size(data: bytes) -> None:
    """Refuse deep nesting, and aliases that multiply, before anything is built from them."""
    nodes, sizes = 0, dict[str | None, int]()
    open_nodes: list[tuple[str | None, int]] = []
    for event in yaml.parse(data, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            nodes += 1
            if event.anchor:
                sizes[event.anchor] = 1
            if event.tag == "!":  # YAML would drop the ! of `! is.na(x)`, and so reverse the rule.
                raise yaml.MarkedYAMLError(problem="found a tag", problem_mark=event.start_mark)  # type: ignore[arg-type]
        elif isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, nodes))
            sizes[event.anchor] = _MAX_NODES + 1  # Until it ends, an alias to it is a loop.
            nodes += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            sizes[anchor] = nodes - before
        elif isinstance(event, yaml.AliasEvent):
            nodes += sizes.get(event.anchor, 1)
        if len(open_nodes) > _MAX_DEPTH or nodes > _MAX_NODES:
            raise ValueError(
                f"it nests deeper than {_MAX_DEPTH} levels or holds over {_MAX_NODES:,} items"
            )


def without_nulls(mapping: dict[str, Any]) -> dict[str, Any]:
    """Return a parsed mapping's values as plain ones, without R's NULL and NA."""
    return {
        key: str(value) if isinstance(value, Bare) else value
        for key, value in mapping.items()
        if value is not None and not (isinstance(value, Bare) and value.is_na)
    }


# Models of hand-written blocks


def is_bare_name(name: object) -> bool:
    """Say whether a name, joined to a folder, stays directly inside it on every system."""
    return (
        isinstance(name, str)
        and name not in ("", ".", "..")
        and not re.search(r"[/\\\0]|^\w:", name)
    )


def _bare(name: str) -> str:
    if not is_bare_name(name):
        raise ValueError("must be a plain file name, with no folder")
    return name


def as_list(value: Any) -> Any:
    """R writes a list of one item as that item."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


FileName = Annotated[str, AfterValidator(_bare)]
Names = Annotated[list[str], BeforeValidator(as_list)]


class Block(BaseModel):
    """A mapping in which an empty key counts as absent and an unknown key is a mistake."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    keeps_other_keys: ClassVar[bool] = False
    """Where R allows other keys, only a near miss of an absent key is a mistake."""

    misplaced: ClassVar[dict[str, str]] = {}
    """Our own keys that would be ignored here, with where each belongs."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, block: Any) -> Any:
        if block is None or block == []:
            return {}
        if not isinstance(block, dict):
            return block
        known = [field.alias or name for name, field in cls.model_fields.items()]
        absent = [name for name in known if name not in block]
        for key, value in ((str(key), value) for key, value in block.items()):
            if key in cls.misplaced:
                raise ValueError(f"has the key '{key}', which belongs under `{cls.misplaced[key]}`")
            if key not in known and (not cls.keeps_other_keys or is_typo(key, absent)):
                raise ValueError(_unknown_key(key, value, known))
        return {key: value for key, value in block.items() if value not in (None, [])}

    @classmethod
    def checked(cls, block: Any, file: object, at: str = "") -> Self:
        try:
            return cls.model_validate(block)
        except ValidationError as error:
            raise mistake(file, *_describe(error.errors()[0], at)) from None


def _unknown_key(key: str, value: object, known: list[str]) -> str:
    """Word the mistake, naming the key only if it cannot be a piece of some text."""
    is_near_miss, is_word = is_typo(key, known), _could_be_a_setting(key)
    if value is None and not (is_near_miss and is_word):
        return f"has a key with no value. {_COMMA_HINT}"
    advice = nearest(key, known) or f" The keys here are {', '.join(known)}."
    if is_near_miss or is_word:
        return f"has the unknown key '{key}'.{advice}"
    return f"has an unknown key.{advice} {_COMMA_HINT}"


def mistake(file: object, at: str, problem: str) -> HvtiError:
    problem += "" if problem.endswith((".", "?")) else "."
    return HvtiError(f"{file}: {f'`{at}`' if at else 'the file'} {problem} Mend it and try again.")


def is_typo(key: str, names: Iterable[str]) -> bool:
    return any(
        sorted(key.lower()) == sorted(name)
        or difflib.get_close_matches(key.lower(), [name], cutoff=0.8)
        for name in names
    )


def _describe(error: Any, at: str) -> tuple[str, str]:
    path = [str(part + 1 if isinstance(part, int) else part) for part in error["loc"]]
    last = error["loc"][-1] if path else 0
    if error["input"] is None and isinstance(last, str) and not _could_be_a_setting(last):
        return ".".join(filter(None, [at, *path[:-1]])), f"has a key with no value. {_COMMA_HINT}"
    where = ".".join(filter(None, [at, *path]))
    if error["type"] == "value_error":
        return where, str(error["ctx"]["error"])
    if error["type"] == "missing":
        return where, "is required"
    if error["type"] == "literal_error":
        expected = error["ctx"]["expected"]
        advice = nearest(str(error["input"]), re.findall(r"'(.+?)'", expected))
        return where, f"must be {expected}.{advice}"
    if error["type"] in ("model_type", "dict_type"):
        return where, "must be a mapping of keys to values"
    return where, re.sub(r"^\w+ should", "should", error["msg"])


def is_reserved_by_windows(name: str) -> bool:
    """Say whether Windows takes a file of this name for a device, whatever its extension."""
    return bool(re.fullmatch(r"con|prn|aux|nul|(com|lpt)[0-9]", name.split(".")[0].lower()))
