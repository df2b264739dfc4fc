"""A real Dagster instance, driven in this process as the daemon would drive it."""

import dagster as dg
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from hvti_assets.orchestration import study_definitions


class Deployment:
    def __init__(self, studies, instance):
        self.studies, self.instance, self.cursor = studies, instance, None
        self.reload()

    def reload(self):
        self.defs = dg.Definitions.merge(
            study_definitions(self.studies), dg.Definitions(executor=dg.in_process_executor)
        )
        dg.Definitions.validate_loadable(self.defs)
        self.graph = self.defs.resolve_asset_graph()

    def _run(self, assets, checks=None, **options):
        job = self.defs.resolve_implicit_global_asset_job_def()
        subset = job.get_subset(asset_selection=assets, asset_check_selection=checks)
        return subset.execute_in_process(instance=self.instance, raise_on_error=False, **options)

    def materialize(self, *keys, **options):
        chosen = {dg.AssetKey.from_user_string(key) for key in keys}
        return self._run(chosen or set(self.graph.materializable_asset_keys), **options)

    def tick(self):
        """Evaluate the sensor, store its events and execute its runs."""
        repository = self.defs.get_repository_def()
        with dg.build_sensor_context(
            instance=self.instance, cursor=self.cursor, repository_def=repository
        ) as context:
            tick = repository.sensor_defs[0].evaluate_tick(context)
        self.cursor = tick.cursor
        for event in tick.asset_events:
            self.instance.report_runless_asset_event(event)
        self.results = [
            self._run(set(r.asset_selection), set(r.asset_check_keys), tags=r.tags)
            for r in tick.run_requests or []
        ]
        return tick

    def statuses(self):
        resolver = CachingStaleStatusResolver(
            self.instance, self.graph, LoadingContextForTest(self.instance)
        )
        return {
            key.to_user_string(): resolver.get_status(key).value
            for key in self.graph.materializable_asset_keys
        }

    def metadata(self, key):
        event = self.instance.get_latest_materialization_event(dg.AssetKey.from_user_string(key))
        return {name: entry.value for name, entry in event.asset_materialization.metadata.items()}

    def check(self, key, name):
        key = dg.AssetCheckKey(dg.AssetKey.from_user_string(key), name)
        return self.instance.get_latest_asset_check_evaluation_record(key).evaluation
