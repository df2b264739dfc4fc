"""One small table of awkward values, in Arrow and in R."""

from datetime import date, datetime, time, timedelta
from math import inf, nan

import pyarrow as pa

from hvti_assets.rules.rule import compile_rule

DAYS = ["2020-01-01", "2020-03-01", "1959-12-31", "9999-12-31", None, "2020-01-02"]
STAMPS = [
    "2020-01-01 00:00:00",
    "2020-01-01 10:30:00.25",
    "1969-12-31 23:59:59",
    None,
    "2020-03-01 23:59:59",
]
TEXTS = ["a", "", None, "A", "é", "it's", "NA"]
FLOATS = [0.0, 1.0, -1.0, 2.0, 0.5, -2.5, 3.0, None, nan, inf, -inf, 18.0, -0.0]
N_ROWS = 13 * 14


def cycle(values, kind, convert=lambda value: value):
    values = [value if value is None else convert(value) for value in values]
    return pa.array([values[row % len(values)] for row in range(N_ROWS)], kind)


BATCH = pa.record_batch(
    {
        "x": cycle(FLOATS, pa.float64()),
        "y.2": cycle([*FLOATS, 0.1], pa.float64()),
        "i": cycle([0, 1, -3, None, 2, 2**31 - 1, 7, 50000, -1], pa.int32()),
        "w": cycle([0, 1, None, -2, 5], pa.int64()),
        "b": cycle([True, False, None], pa.bool_()),
        "s": cycle(TEXTS, pa.string()),
        "a b": cycle(TEXTS[:4], pa.large_string()),
        "g": cycle(TEXTS[:5], pa.string()).dictionary_encode(),
        "d": cycle(DAYS, pa.date32(), date.fromisoformat),
        "e": cycle(DAYS[:5], pa.date32(), date.fromisoformat),
        "iso": cycle(["", *DAYS, "2020-01-02T10:00"], pa.string()),
        "dt": cycle(STAMPS, pa.timestamp("us"), datetime.fromisoformat),
        "ns": cycle(STAMPS[:4], pa.timestamp("ns", "UTC"), datetime.fromisoformat),
        "tm": cycle([time(0), time(0, 0, 2), None, time(1)], pa.time32("s")),
        "du": cycle([0.5, -1, None, 3600, 2], pa.duration("ms"), lambda n: timedelta(seconds=n)),
    }
)

IN_R = rf"""
Sys.setenv(TZ = "UTC")
floats <- c(0, 1, -1, 2, 0.5, -2.5, 3, NA, NaN, Inf, -Inf, 18, -0)
texts <- c("a", "", NA, "A", "\u00e9", "it's", "NA")
days <- c("2020-01-01", "2020-03-01", "1959-12-31", "9999-12-31", NA, "2020-01-02")
stamps <- as.POSIXct(tz = "UTC", c("2020-01-01 00:00:00", "2020-01-01 10:30:00.25",
  "1969-12-31 23:59:59", NA, "2020-03-01 23:59:59"))
columns <- lapply(list(
  x = floats, y.2 = c(floats, 0.1), i = c(0L, 1L, -3L, NA, 2L, 2147483647L, 7L, 50000L, -1L),
  w = c(0L, 1L, NA, -2L, 5L), b = c(TRUE, FALSE, NA), s = texts, `a b` = texts[1:4],
  g = factor(texts[1:5]), d = as.Date(days), e = as.Date(days[1:5]),
  iso = c("", days, "2020-01-02T10:00"), dt = stamps, ns = stamps[1:4],
  tm = as.difftime(c(0, 2, NA, 3600), units = "secs"),
  du = as.difftime(c(0.5, -1, NA, 3600, 2), units = "secs")
), function(values) values[(seq_len({N_ROWS}) - 1) %% length(values) + 1])
"""


def answers(rule, **columns):
    batch = pa.record_batch(columns) if columns else BATCH
    return compile_rule(rule, batch.schema).evaluate(batch).to_pylist()
