import json
import random

import pytest
import yaml

from hvti_assets.sets.declaration import declaration_sha256, declaration_text
from tests.support.needs import run_r

ADULTS = {
    "id": "pid",
    "vars": ["age", "dead"],
    "event": "dead",
    "exclude": [{"reason": "Minor", "when": "age < 18"}],
    "expect": {"n": 4},
}
WORDS = [
    *["age", "<", "18", "&", "|", "!is.na(x)", "%in%", 'c("a",', "'b')", "it's", "1:3", "-1", "-"],
    *["a:", ":", "#", "?", "---", "...", "*", "[x]", "{y}", "`a b`", "@", ">", ",", "\\", " ", ""],
    *["Größe", "≥", "患者", "é", "\xa0", "x" * 30],
]
RARE = ["\n", "\n", "\n\n", "\t", "\r", "\x85", "\u2028", "\u2029", "\ufeff", "\x7f", "\x1b", "😀"]
TYPED = [
    *["n", "y", "N", "Y", "on", "no", "Off", "oFF", "yes", "TRUE", "false", "null", "~", "NA", "="],
    *["<<", ".na", ".na.real", ".na.integer", ".inf", "-.Inf", "+.INF", ".NaN", "-.nan", "0x1F"],
    *["2020-01-01", "2020-1-1", "2020-01-01 10:00:00", "2020-01-01T10:00:00Z", "1e3", "1.0e+3"],
    *["2020-01-01t10:00:00.5-05:00", "2020-01-01 10:00:00 +01", "2020-01-01T10:00:00", "٣"],
    *["2020-01-01  10:00:00. Z", "2020-01-01 10:00:00Z", "1_000", "1:30", "1:60", "0b1", "08"],
]

SPELL_IN_R = r"""
sorted <- function(x) {
  if (!is.list(x)) return(x)
  if (!is.null(names(x))) x <- x[order(names(x), method = "radix")]
  lapply(x, sorted)
}
for (line in readLines(commandArgs(TRUE), encoding = "UTF-8")) {
  text <- yaml::as.yaml(sorted(suppressWarnings(yaml::yaml.load(line))))
  cat(as.character(charToRaw(text)), "\n", sep = "")
}
"""


def text(rng):
    if rng.random() < 0.15:
        return rng.choice(TYPED)
    if rng.random() < 0.25:
        return "".join(rng.choices("0011589..,:-+eEx", k=rng.randint(1, 6)))
    words = WORDS + rng.sample(RARE, rng.choice([0, 0, 1, 3])) * 2
    chosen = rng.choices(words, k=rng.choice([1, 2, 3, 8, 30, 70]))
    return "".join(word + rng.choice([" ", " ", ""]) for word in chosen[1:]) + chosen[0]


def anything(rng, depth=0):
    makers = [
        lambda: text(rng),
        lambda: rng.choice([None, True, False, 0, -3, 2**31 - 1, 2**31, [], {}]),
        lambda: rng.choice([0.0, 4.0, 1e-4, 1e7, 9999999.99999999, 1e100, float("inf")]),
        lambda: round(rng.uniform(-10, 10), rng.randint(0, 10)) * 10.0 ** rng.randint(-7, 9),
        lambda: [anything(rng, depth + 1) for _ in range(rng.randint(1, 3))],
        lambda: {key: anything(rng, depth + 1) for key in rng.sample(["n", "b", "on", "a_b"], 2)},
    ]
    return rng.choice(makers if depth < 3 else makers[:4])()


def block(rng):
    return {
        "vars": [text(rng) for _ in range(rng.randint(0, 3))],
        "id": text(rng),
        "expect": {"n_events": anything(rng), "n": rng.randint(0, 10**6), "n_event_missing": 0},
        "exclude": [{"when": text(rng), "reason": text(rng)} for _ in range(rng.randint(0, 3))],
    }


def one_line(value):
    """YAML with every string quoted, so that R and Python load the same block."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)}: {one_line(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(one_line, value)) + "]"
    style = '"' if isinstance(value, str) else None
    return yaml.safe_dump(value, default_style=style, width=10**6).splitlines()[0]


def test_known_hash():
    assert (
        declaration_sha256(ADULTS)
        == "7dee131e015d635eb1404bc0ffe578b84937962a0b63544ff6d8d9c3c3cf526e"
    )


def test_only_meaning_changes_the_hash():
    same = {**dict(reversed(ADULTS.items())), "id": ["pid"]}
    assert declaration_sha256(same) == declaration_sha256(ADULTS)
    assert declaration_sha256({**ADULTS, "vars": ["dead", "age"]}) != declaration_sha256(ADULTS)


@pytest.mark.slow
def test_generated_blocks_are_spelt_as_in_r(tmp_path):
    rng = random.Random(1)
    blocks = [block(rng) for _ in range(1500)]
    (tmp_path / "blocks").write_text("".join(one_line(each) + "\n" for each in blocks))
    answers = run_r(SPELL_IN_R, tmp_path / "blocks").split()
    for each, answer in zip(blocks, answers, strict=True):
        assert declaration_text(each) == bytes.fromhex(answer).decode()
