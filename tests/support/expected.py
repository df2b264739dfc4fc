"""Compare a table with the corpus's right answers, undoing each conversion independently."""

import hashlib
import json
import math
from collections import Counter
from fractions import Fraction

import pyarrow as pa

from tests.support.needs import SHARED

DAY = 86_400_000_000


def answers(folder="corpus"):
    path = SHARED / folder / "expected.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def sas_numbers(column, kind):
    """Return the column's values as SAS holds them: days or seconds in its own calendar."""
    column = column.drop_null()
    if column.type == pa.float64():
        return column.to_pylist()
    if column.type == pa.date32():
        micros = [days * DAY for days in column.cast(pa.int32()).to_pylist()]
    else:
        micros = column.cast(pa.int64()).to_pylist()
    if kind != "time":
        # 1 March 4000 and 1 March 8000, in days from 1970. SAS lacks the day before each.
        skipped = [sum(m >= day * DAY for day in (741_502, 2_202_472)) for m in micros]
        micros = [m + (3653 - n) * DAY for m, n in zip(micros, skipped, strict=True)]
    return [float(Fraction(m, DAY if kind == "date" else 1_000_000)) for m in micros]


def assert_matches(table, special, answer):
    assert table.shape == (answer["n_rows"], answer["n_cols"])
    for wanted in answer["columns"]:
        field, column = table.field(wanted["i"]), table.column(wanted["i"])
        facts = {key.decode(): value.decode() for key, value in (field.metadata or {}).items()}
        found = {
            "name": field.name,
            "label": facts.get("label", ""),
            "format": facts.get("format", ""),
        }
        if wanted["kind"] == "text":
            values = [value or "" for value in column.to_pylist()]
            found["sha256"] = hashlib.sha256("\n".join(values).encode()).hexdigest()
            found["n_missing"] = values.count("")
        else:
            values = sas_numbers(column, wanted["kind"])
            found["n_missing"] = column.null_count
            if values:
                found |= {"fsum": math.fsum(values), "min": min(values), "max": max(values)}
            codes = Counter(special.code[special.column == field.name])
            assert codes == wanted.get("special_missing", {}), field.name
        assert found == {key: wanted[key] for key in found}
