"""The tables that a derived dataset can be made from: datasets, analysis sets and masters."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple

from hvti_assets.masters.snapshots import MasterFolder, declared_master
from hvti_assets.registry.stored import Hashing
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Named, look_up
from hvti_assets.registry.version import Version

if TYPE_CHECKING:
    from hvti_assets.sources.parquet.reader import Opened


class Input(NamedTuple):
    study: StudyFolder
    named: Named
    master: MasterFolder | None

    @property
    def current(self) -> Version | None:
        return self.master.current() if self.master else next(iter(self.named.versions), None)

    def open(
        self, version: Version, hashing: Hashing = "now", with_codes: bool = False
    ) -> "AbstractContextManager[Opened]":
        from hvti_assets.registry.stored import open_version

        if self.master:
            return self.master.open(version, hashing, with_codes)
        return open_version(self.study, version, hashing, with_codes)


def find_input(study: StudyFolder, name: str) -> Input:
    if master := declared_master(study, name):
        return Input(study, Named(name.lower(), master.versions(), "master"), master)
    return Input(study, look_up(study, name), None)
