"""A real Dagster instance, driven in this process as the daemon would drive it."""

import asyncio
import re
from contextlib import contextmanager
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

import dagster as dg
import yaml
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from hvti_assets.orchestration import study_definitions

_LAUNCHER = {"module": "dagster", "class": "DefaultRunLauncher"}


@contextmanager
def new_instance(**settings):
    with dg.instance_for_test({"run_launcher": _LAUNCHER, **settings}) as instance:
        yield instance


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

    def follow(self, markdown, text, tags=None, **typed):
        """Follow a link to a launchpad, type these settings, and launch."""
        address = urlsplit(re.search(rf"\[{text}\]\((.*?)\)", markdown)[1])
        config = yaml.safe_load(parse_qs(address.query)["config"][0])
        (op,) = config["ops"].values()
        op["config"] |= typed
        job = self.defs.resolve_job_def(address.path.split("/")[2])
        return job.execute_in_process(
            config, instance=self.instance, raise_on_error=False, tags=tags
        )

    def accept(self, key, check="no_newer_file_waiting", **typed):
        typed = {"by": "Dana", "message": "It is right"} | typed
        return self.follow(self.check(key, check).description, "Accept this file", **typed)

    def on_study_page(self, text, study="valve", **typed):
        return self.follow(self.graph.get(dg.AssetKey([study, "study"])).description, text, **typed)

    def log(self, result):
        """Return what a run's page says."""
        errors = [
            event.event_specific_data.error.message for event in result.get_step_failure_events()
        ]
        return "\n".join(
            [*(e.user_message for e in self.instance.all_logs(result.run_id)), *errors]
        )

    def evaluate(self):
        """Evaluate the sensor, which records its events, and launch nothing."""
        repository = self.defs.get_repository_def()
        with dg.build_sensor_context(
            instance=self.instance, cursor=self.cursor, repository_def=repository
        ) as context:
            tick = repository.sensor_defs[0].evaluate_tick(context)
        self.cursor = tick.cursor
        return tick

    def launch(self, request, **options):
        assets, checks = set(request.asset_selection), set(request.asset_check_keys)
        return self._run(assets, checks, tags=request.tags, **options)

    def tick(self):
        """Evaluate the sensor and execute its runs."""
        tick = self.evaluate()
        self.results = [self.launch(request) for request in tick.run_requests or []]
        return tick

    def settle(self):
        """Reload, and tick until the sensor asks for no more runs."""
        self.reload()
        for _ in range(10):
            if not self.tick().run_requests:
                return
        raise AssertionError("The sensor goes on asking for runs.")

    def nightly(self):
        """Run the nightly verification. Return whether it passed, by folder."""
        (schedule,) = self.defs.schedules
        now = datetime.now(UTC)
        context = dg.build_schedule_context(self.instance, scheduled_execution_time=now)
        job = self.defs.resolve_job_def(schedule.job_name)
        return {
            r.run_key: job.execute_in_process(
                r.run_config, instance=self.instance, raise_on_error=False, tags=r.tags
            ).success
            for r in schedule.evaluate_tick(context).run_requests
        }

    def attention(self):
        return self.metadata(f"{self.studies.name}/attention")["Needs attention"]

    def last_event(self):
        return self.instance.event_log_storage.get_maximum_record_id()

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
        """Return the evaluation that the UI shows, or None where it says "Not evaluated"."""
        key = dg.AssetCheckKey(dg.AssetKey.from_user_string(key), name)
        record = self.instance.get_latest_asset_check_evaluation_record(key)
        loader = LoadingContextForTest(self.instance)
        if record and asyncio.run(record.targets_latest_materialization(loader)):
            return record.evaluation
        return None
