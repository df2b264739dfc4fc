"""SAS, SPSS and Stata share one reading of dates and times, and of `types`."""

from datetime import date, datetime, time

import pandas as pd
import pyreadstat
import pytest

from hvti_assets import HvtiError
from tests.support.converting import converted

WRITERS = {
    ".sas7bdat": pyreadstat.write_sas7bdat,
    ".xpt": pyreadstat.write_xport,
    ".sav": pyreadstat.write_sav,
    ".dta": pyreadstat.write_dta,
}
# A format for each kind, then how the program counts 2 January 1960 as a date, as a datetime, and
# a second.
SAS = {"date": "DATE9.", "datetime": "DATETIME20.", "time": "TIME8."}, 1, 86_400, 1
SPSS_DAY = 11_903_846_400
PROGRAMS = {
    ".sas7bdat": SAS,
    ".xpt": SAS,
    ".sav": ({"date": "DATE11", "datetime": "DATETIME20", "time": "TIME8"}, SPSS_DAY, SPSS_DAY, 1),
    ".dta": ({"date": "%td", "datetime": "%tc", "time": "%tcHH:MM:SS"}, 1, 86_400_000, 1000),
}


class Program:
    def __init__(self, folder, suffix):
        self.path = folder / f"t{suffix}"
        self.formats, self.date, self.midnight, self.second = PROGRAMS[suffix]

    def read(self, numbers, kind=None, **options):
        frame = pd.DataFrame({"x": pd.Series(numbers, dtype=float), "s": "a"})
        formats = {"x": self.formats.get(kind, kind)} if kind else None
        WRITERS[self.path.suffix](frame, self.path, variable_format=formats)
        result = converted(self.path, chunk_rows=2, **options)
        return result.table["x"].to_pylist(), result.notes


@pytest.fixture(params=WRITERS)
def program(request, tmp_path):
    return Program(tmp_path, request.param)


def test_a_decimal_fraction_is_exact(program):
    numbers = [1140 * program.second / 1000, None]
    assert program.read(numbers, "time") == ([time(0, 0, 1, 140_000), None], [])


def test_noise_is_rounded_and_counted_once(program):
    seconds = [59.9999999, 1, 2.0000004, None, 86_400.0000001]
    values, notes = program.read([s and s * program.second for s in seconds], "time")
    assert [value and value.total_seconds() for value in values] == [60, 1, 2, None, 86_400]
    assert notes[-1] == "Rounded to the microsecond: 3 values of x."


def test_a_date_with_noise_stays_a_date(tmp_path):
    values, notes = Program(tmp_path, ".xpt").read([23_379.999999999996], "date")
    assert (values, notes) == ([date(2024, 1, 5)], ["Rounded to the microsecond: 1 value of x."])


@pytest.mark.parametrize("suffix", [".sas7bdat", ".xpt", ".sav"])
def test_a_format_with_more_than_six_decimals_is_not_rounded(tmp_path, suffix):
    read = Program(tmp_path, suffix).read
    assert read([0.1234567], "TIME16.7")[0] == [0.1234567]
    assert read([0.123456], "TIME16.7")[0] == [time(0, 0, 0, 123_456)]
    assert read([0.1234567], "TIME15.6")[0] == [time(0, 0, 0, 123_457)]
    assert read([0.1234567], "TIME16.7", types={"x": "time"})[0] == [time(0, 0, 0, 123_457)]


def test_types_converts_a_plain_number(program):
    for kind, number, value in [
        ("date", program.date, date(1960, 1, 2)),
        ("datetime", program.midnight + program.second, datetime(1960, 1, 2, 0, 0, 1)),
        ("time", 60 * program.second, time(0, 1)),
    ]:
        assert program.read([number, None], types={"X": kind, "S": "text"}) == ([value, None], [])


def test_types_keeps_a_raw_number(program):
    assert program.read([program.date], "date", types={"x": "number"}) == ([program.date], [])


def test_a_known_format_still_gives_the_unit(program):
    as_datetime, _ = program.read([program.date], "date", types={"x": "datetime"})
    as_date, _ = program.read([program.midnight], "datetime", types={"x": "date"})
    assert (as_datetime, as_date) == ([datetime(1960, 1, 2)], [date(1960, 1, 2)])


@pytest.mark.parametrize(
    ("types", "cause"),
    [
        ({"xx": "date"}, "has no column 'xx'.*Did you mean 'x'"),
        ({"s": "number"}, "holds text in column 's'"),
        ({"x": "text"}, "holds numbers in column 'x'"),
        ({"x": "logical"}, "holds numbers in column 'x'"),
        ({"x": "time"}, "holds dates in column 'x'"),
        ({"x": "date"}, "has a value in row 4 that cannot be read exactly as a date"),
    ],
)
def test_a_type_that_cannot_apply_is_refused(program, types, cause):
    with pytest.raises(HvtiError, match=cause):
        program.read([program.date] * 3 + [program.date + 0.5, None], "date", types=types)


def test_stata_months_are_never_taken_for_days(tmp_path):
    with pytest.raises(HvtiError, match="%tm"):
        Program(tmp_path, ".dta").read([7], "%tm", types={"x": "date"})
