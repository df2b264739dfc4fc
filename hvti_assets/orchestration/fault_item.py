"""A study, master or set that cannot be read, shown as an asset so that its cause is seen."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn, Self

import dagster as dg

from hvti_assets.errors import HvtiError
from hvti_assets.orchestration.item import Check, Item, Verdict
from hvti_assets.tables import markdown, plain


class FaultItem(Item):
    kinds = frozenset()
    checks = ("readable",)

    def __init__(self, root: Path, key: dg.AssetKey, error: Exception) -> None:
        self.root, self.key = root, key
        unforeseen = f"{root} could not be read ({type(error).__name__}). Run `hvti status` there."
        self.cause = plain(error if isinstance(error, HvtiError) else unforeseen)
        self.description = markdown(self.cause)

    def reread(self) -> Self:
        return self

    def record(self) -> None:
        return None

    def facts(self) -> None:
        return None

    def metadata(self) -> dict[str, Any]:
        return {}

    def make(self, request: object, unattended: bool) -> NoReturn:
        raise HvtiError(self.cause)

    def check(self, name: Check) -> Verdict:
        return Verdict(False, self.cause)

    def load(self, as_arrow: bool, options: Mapping[str, Any]) -> NoReturn:
        raise HvtiError(self.cause)
