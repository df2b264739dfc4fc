"""Give downstream assets a study's data, checked."""

from collections.abc import Mapping

import dagster as dg

from hvti_assets.errors import HvtiError
from hvti_assets.orchestration.item import Item


class LoadOnlyIOManager(dg.IOManager):
    """Loads an Arrow table where the input is annotated as one, and otherwise a pandas frame.

    The input's metadata may give `version`, `as_of`, `columns` and `final`, as for `study.load`.
    """

    def __init__(self, items: Mapping[dg.AssetKey, Item]) -> None:
        self._items = items

    def load_input(self, context: dg.InputContext) -> object:
        import pyarrow as pa

        options = {
            key: getattr(value, "value", value)
            for key, value in (context.definition_metadata or {}).items()
        }
        return self._items[context.asset_key].load(
            context.dagster_type.typing_type is pa.Table, options
        )

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        raise HvtiError("This IO manager only loads. To add data to a study, register a file.")
