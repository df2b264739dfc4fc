"""Find a key that could be declared, for each dataset that has none."""

from contextlib import ExitStack

from hvti_assets.errors import file_errors
from hvti_assets.registering.arrivals import hints_for
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.stored import open_version
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.results import KeyRecord, Records
from hvti_assets.review.findings import in_yaml
from hvti_assets.review.identity import identify
from hvti_assets.review.keys import key_problem
from hvti_assets.review.sides import open_sides

_ORIGINS = {"define.xml": "from define.xml", "data": "found in the data"}


class FoundKeys(Records[KeyRecord]):
    """They print as YAML."""

    def __repr__(self) -> str:
        if not self:
            return "# No registered dataset lacks a key."
        lines = [f"# For {CONFIG_NAME}. A declared key refuses any table in which it repeats."]
        lines += ["pipeline:", "  datasets:"] if any(record.key for record in self) else []
        indent = "    " if len(lines) > 1 else ""
        for record in self:
            name = in_yaml(record.name)
            if record.key and record.origin:
                key = ", ".join(map(in_yaml, record.key))
                lines.append(f"    {name}: {{key: [{key}]}}  # {_ORIGINS[record.origin]}")
            else:
                lines.append(f"{indent}# {name}: no columns but measurements tell its rows apart")
        return "\n".join(lines)


def find_keys(study: StudyFolder) -> Records[KeyRecord]:
    datasets = [one for one in study.datasets.values() if one.current and not one.key]
    headings = {"name": "Dataset", "key": "Key", "origin": "From"}
    return FoundKeys([_find_key(study, dataset) for dataset in datasets], headings)


def _find_key(study: StudyFolder, dataset: Dataset) -> KeyRecord:
    """A key that has lasted from one version to the next is best, so try the last two first."""
    hints = hints_for(study, dataset)
    with file_errors(f"read {dataset.name}"), ExitStack() as stack:
        tables = [
            stack.enter_context(open_version(study, version, "recent", with_codes=False))
            for version in dataset.versions[:2]
        ]
        current = tables[0]
        for earlier in tables[::-1]:
            with open_sides(earlier, current) as sides:
                found = identify(sides, [], hints)
            if found is None:
                continue
            for counter in ([], *([name] for name in found.counters)):
                key = [*found.key.columns, *counter]
                if key_problem(current.file, key) is None:
                    return KeyRecord(name=dataset.name, key=key, origin=found.origin)
    return KeyRecord(name=dataset.name, key=None, origin=None)
