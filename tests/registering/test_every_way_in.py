"""Each alarming case, through each way in, leaves the old version current."""

import pytest

import hvti_assets as hvti
from tests.support.deliveries import deliver, dm
from tests.support.studies import command_json, configure, states

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

LATER = "2026-04-28"
CASES = {
    "rows_lost": (dm(10), LATER),
    "rows_lost to a lone header": (dm(0), LATER),
    "column_dropped": ("".join(line.split(",")[0] + "\n" for line in dm().split()), LATER),
    "column_retyped": (dm(age=["old"] * 30), LATER),
    "column_emptied": (dm(age=[""] * 30), LATER),
    "column_added": (dm(zip=["x"] * 30), LATER),
    "values_shifted": (dm(40, age=[*range(40, 70), *range(500, 600, 10)]), LATER),
    "values_blanked": (dm(age=[""] * 10 + [*range(50, 70)]), LATER),
    "values_rewritten": (dm(age=[12 * age for age in range(40, 70)]), LATER),
    "older_file": (dm(31), "2026-02-28"),
    "seen_before": (dm(29), LATER),
    "cut_short": (dm(31)[:-2], LATER),
    "check_failed": (dm(age=[-1, *range(41, 70)]), LATER),
}


def by_register(root):
    (record,) = command_json("register", "--study", root, status=1)
    assert record["result"] == "held" and len(record["review_id"]) == 12
    return record["alarms"]


def by_sync(root):
    (record,) = command_json("sync", "--study", root, status=1)
    assert record["result"] == "held" and record["review"]["id"] == record["review_id"]
    return record["alarms"]


def by_python(root):
    with pytest.raises(hvti.HeldError) as held:
        hvti.open_study(root).register("dm")
    return held.value.review.alarm_names


def through_dagster(root, act):
    from tests.support.in_process import Deployment, new_instance

    with new_instance() as instance:
        act(Deployment(root, instance))
    return hvti.open_study(root).review("dm").alarm_names


def by_the_sensor(root):
    return through_dagster(root, lambda dagster: dagster.settle())


def by_materialize(root):
    return through_dagster(root, lambda dagster: [dagster.materialize() for _ in range(2)])


@pytest.mark.parametrize(
    "way_in",
    [
        by_register,
        by_sync,
        by_python,
        pytest.param(by_the_sensor, marks=pytest.mark.slow),
        pytest.param(by_materialize, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("case", CASES)
def test_an_alarming_file_is_held(inbox, case, way_in):
    settings = {"key": "id", "checks": [{"name": "Age", "must": "!(age %in% c(-1))"}]}
    root = configure(inbox.parent, pipeline={"settle_seconds": 0, "datasets": {"dm": settings}})
    study = hvti.open_study(root)
    for n, day in ((29, "2026-01-28"), (30, "2026-03-28")):
        deliver(inbox / "dm.csv", dm(n), day)
        study.register()
    deliver(inbox / "dm.csv", *CASES[case])

    assert case.split()[0] in way_in(root)
    assert states(study) == {"dm": "held"}
    assert [version.n_rows for version in study.history("dm")] == [30, 29]
    assert list(study.load("dm", final=True)["age"]) == list(range(40, 70))
