"""Every rule that is accepted gives R's answer on every row."""

import random
import re

import pytest

from hvti_assets.rules.parser import RuleError
from tests.rules.table import IN_R, N_ROWS, answers
from tests.support.needs import run_r

EVALUATE = f"""{IN_R}
for (rule in readLines(commandArgs(TRUE), encoding = "UTF-8")) {{
  result <- tryCatch(suppressWarnings(eval(str2lang(rule), columns)), error = function(e) NULL)
  if (!is.logical(result) || !length(result) %in% c(1, {N_ROWS})) cat("error\\n")
  else cat(rep_len(ifelse(is.na(result), "-", ifelse(result, "T", "F")), {N_ROWS}), "\\n", sep = "")
}}
"""

# Each <kind> becomes one of its forms; the first tuple ends the recursion. Forms are joined with
# or without parentheses at random, so precedence decides what many rules mean.
FORMS = {
    "test": (
        ("b", "TRUE", "FALSE", "NA", "x > 0", "is.na(y.2)"),
        (
            *["<number> <cmp> <number>"] * 6,
            *["<test> & <test>", "<test> | <test>", "!<test>", "!<number>", "<number> & <test>"],
            *["<number> %in% <numbers>"] * 3,
            *["is.na(<number>)", "is.na(<text>)", "is.na(<date>)", "is.na(<stamp>)"],
            *["<text> == <text>", "<text> != <text>", "<text> %in% c(<word>, <word>)"],
            *["<date> <cmp> <date>", "<date> <cmp> <day>", "<day> <cmp> <date>"],
            *["<date> %in% as.Date(c(<day>, <day>))", "<date> %in% c(as.Date(<day>), NA)"],
            *["<days> <cmp> <number>", "<days> <cmp> <days>", "(d - e) %in% <numbers>"],
            *["<stamp> <cmp> <stamp>", "<stamp> <cmp> <instant>", "<time> <cmp> <number>"],
            *["<time> <cmp> <time>", "<test> == <test>"],
        ),
    ),
    "number": (
        ("x", "y.2", "x", "y.2", "i", "w", "b", "<constant>", "<constant>"),
        (
            *["<number> <op> <number>"] * 8,
            *["-<number>", "+<number>", "abs(<number>)", "<test>"],
        ),
    ),
    "constant": (("0", "1", "2", "3", "-1", ".5", "2.", "1e1", "0L", "2L", "NA", "Inf"), ()),
    "numbers": (
        ("1:3", "-1:3", "2:-2", "c()", "0", "c(NA)", "0:2^2"),
        ("c(<constant>, <constant>)", "c(<numbers>, <constant>, <numbers>)"),
    ),
    "text": (("s", "`a b`", "g", "<word>"), ()),
    "word": (('"a"', "''", r"'it\'s'", r'"\u00e9"', '"é"', r'"\x41"', r'"\141"', '"NA"', "NA"), ()),
    "day": (('"2020-01-01"', "'2020-01-02'", '"1959-12-31"', '"9999-12-31"'), ()),
    "instant": (("<day>", '"2020-01-01 10:30"', '"2020-01-01 10:30:00.25"'), ()),
    "date": (
        ("d", "e", "as.Date(<day>)", "as.Date(iso)"),
        ("<date> + <number>", "<date> - <number>", "<number> + <date>", "as.Date(<stamp>)"),
    ),
    "days": (
        ("d - e",),
        ("<date> - <date>", "<days> <op> <number>", "<number> <op> <days>", "abs(<days>)"),
    ),
    "stamp": (("dt", "ns"), ("<stamp> + <number>", "<stamp> - <number>", "<stamp> + <time>")),
    "time": (("tm", "du"), ("<time> <op> <number>", "<time> <op> <time>", "-<time>")),
    "cmp": (("==", "!=", "<", "<=", ">", ">="), ()),
    "op": (("+", "-", "*", "/", "^", "%%", "%/%"), ()),
}


def generate(rng, kind, depth):
    simple, compound = FORMS[kind]
    nested = compound and depth > 0 and rng.random() < 0.85
    form = rng.choice(compound if nested else simple)
    text = re.sub(r"<(\w+)>", lambda part: generate(rng, part[1], depth - 1), form)
    return f"({text})" if nested and rng.random() < 0.6 else text


def disagreements(rules, folder):
    """Return the rules whose answer is not R's, and how many were accepted."""
    ours = {}
    for rule in dict.fromkeys(rules):
        try:
            ours[rule] = "".join({True: "T", False: "F", None: "-"}[x] for x in answers(rule))
        except RuleError:
            continue
    (folder / "rules").write_text("\n".join(ours) + "\n", encoding="utf-8")
    theirs = run_r(EVALUATE, folder / "rules").split()
    return [r for r, answer in zip(ours, theirs, strict=True) if ours[r] != answer], len(ours)


@pytest.mark.slow
def test_random_rules(tmp_path):
    rng = random.Random(1)
    rules = [generate(rng, "test", rng.randint(1, 4)) for _ in range(3000)]
    wrong, accepted = disagreements(rules, tmp_path)
    assert wrong == []
    assert accepted > 1500


def test_every_operator_on_every_pair_of_awkward_numbers(tmp_path):
    checks = ["is.na({})", "{} %in% c(0, 1, Inf)", "{} > 0", "1 / {} > 0", "{} == 9", "{} < .1"]
    rules = [
        check.format(f"({left} {operator} {right})")
        for operator in FORMS["op"][0]
        for left, right in [("x", "y.2"), ("i", "b"), ("x", "w"), ("i", "i"), ("w", "x")]
        for check in checks
    ]
    assert disagreements(rules, tmp_path) == ([], len(rules))


def test_jumbled_rules_are_refused_or_right(tmp_path):
    rng = random.Random(1)
    values = ["x", "i", "b", "s", "g", "d", "dt", "tm", "iso", "1", "2L", "NA", "'a'", "c()"]
    values += ["'2020-01-01'", "1:3"]
    joins = [*FORMS["cmp"][0], *FORMS["op"][0], "&", "|", ":", ",", "", *["%in%", "=="] * 3]
    wrappers = ["({})", "c({})", "abs({})", "is.na({})", "as.Date({})", "!{}", "-{}", "({}"]

    def jumble(depth):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice(values)
        if rng.random() < 0.4:
            return rng.choice(wrappers).format(jumble(depth - 1))
        return f"{jumble(depth - 1)} {rng.choice(joins)} {jumble(depth - 1)}"

    wrong, accepted = disagreements([jumble(3) for _ in range(8000)], tmp_path)
    assert wrong == []
    assert accepted > 150
