"""What a check says of a table that waits at the gate, with the link that accepts it."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from shlex import quote
from typing import Any

import dagster as dg

from hvti_assets.errors import count, listing
from hvti_assets.files.staging import private_folder
from hvti_assets.health.assess import after_withdrawal
from hvti_assets.orchestration.links import ACCEPT, Link, accept_address
from hvti_assets.orchestration.pages import inert, inline_table, shortened
from hvti_assets.orchestration.verdicts import Verdict
from hvti_assets.registering.arrivals import HOLDS_WITHDRAWN
from hvti_assets.registering.pending import arrival_of
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.table import Table
from hvti_assets.review.report import Review
from hvti_assets.sources.formats import open_table
from hvti_assets.sources.table import type_name
from hvti_assets.tables import Grid, plain

# The Checks tab folds a description after 14 lines, so each part has its share.
_LISTED_LINES = 10  # The others are for the summary and the command.
_LINE_WIDTH = 105
_MOST_ALARMS = 3
_MOST_SENTENCES = 3
_MOST_SETS = 2
_LONGEST_SENTENCE = 2 * _LINE_WIDTH - 40
_LONGEST_NOTES = 2000

_MOST_IDS = 300  # In one link. A zip's other tables pass with them, unless they are alarming.


def review_verdict(
    key: dg.AssetKey, table: Table, own: Sequence[Review], alongside: Sequence[Review] = ()
) -> Verdict:
    """Show the first of a table's reviews, since the others change once that one is accepted.

    `alongside` are the other tables of its zip, which are registered with it or not at all.
    """
    first, *later = own
    alarming = [review for review in (first, *alongside) if review.alarming]
    is_held = bool(alarming) or any(review.alarming for review in later)
    state = "Held for a person" if alarming else "A newer file is waiting"
    summary = [f"{state} ({_rows(first)})."]
    if alongside:
        summary.append(f"It is in one delivery with {listing([r.dataset for r in alongside], 3)}.")
    if later:
        files = [f"{one.new}{' (held)' if one.alarming else ''}" for one in later]
        summary.append(f"This is {first.new}. After it comes {listing(files, 3)}.")
    alarms = _alarms(first, alarming)
    if alarming:
        names = dict.fromkeys(name for review in alarming for name in review.alarm_names)
        summary.append(f"Alarms: {listing(list(names))}.")
    brief = alarms[0] if alarms else f"{_rows(first)}."
    link: Link | None = _accept_link(
        key, [first, *alongside], [f"{first.new}: {' '.join(summary)}", *alarms[:_MOST_ALARMS]]
    )
    if any(review.key_fault for review in alarming):
        link = None
        summary.append("Mend the file or its key.")
    elif any(map(_has_unsure_header, alarming)):
        link, brief = None, "Its first row may not be column names."
        summary.append(_at_a_terminal(table))
    elif link and any(HOLDS_WITHDRAWN in alarm for one in alarming for alarm in one.alarms):
        link, brief = link._replace(is_advised=False), f"Withdrawn data. {after_withdrawal(table)}"
        summary.append(f"{after_withdrawal(table)} Accept it only if the withdrawal was a mistake.")
    command = table.review_command + (f" --delivery {quote(first.new)}" if later else "")
    return Verdict(
        False,
        " ".join(summary),
        "held" if is_held else "waiting",
        first.new,
        _other_changes(first),
        severe=is_held,
        reviews=tuple(str(review.id) for review in (*own, *alongside)),
        listing=_listing(command, first, alarms),
        brief=brief,
        link=link,
    )


def first_sight(key: dg.AssetKey, table: Table, files: Sequence[Delivery]) -> Verdict:
    """Describe a file that was never registered, without converting it."""
    file, *later = files
    with private_folder() as scratch, file.as_plain_file(scratch, table.options) as path:
        source = open_table(path, table.options)
    sizes = [count(file.path.stat().st_size, "byte"), count(len(source.columns), "column")]
    if source.n_rows is not None:
        sizes.insert(1, count(source.n_rows, "row"))
    summary = f"{file.label} has never been registered ({', '.join(sizes)})."
    if later:
        summary += f" After it comes {listing([one.label for one in later], 3)}."
    columns = [(column.name, type_name(column.type), column.label) for column in source.columns]
    if source.unsure_header:  # Its names may be a patient's values.
        columns = [(f"Column {n}", kind, "") for n, (_, kind, _) in enumerate(columns, 1)]
        summary, link = f"{summary} {_at_a_terminal(table)}", None
    else:
        arrival = arrival_of(table, file)
        # Nobody has seen its alarms, if it has any, so this id names the file and accepts none.
        ids = {"unreviewed": arrival.review_id(str(arrival.checksum()))}
        link = Link(ACCEPT, accept_address(key, ids, [summary]))
    return Verdict(
        False,
        summary,
        "waiting",
        file.label,
        {"Columns": inline_table(Grid(("Column", "Type", "Label"), columns))},
        severe=False,
        brief=f"{file.label} has never been registered.",
        link=link,
    )


def _accept_link(key: dg.AssetKey, reviews: Sequence[Review], about: Sequence[str]) -> Link:
    first, *others = reviews
    others.sort(key=lambda review: not review.alarming)
    ids = ",".join(str(review.id) for review in (first, *others[:_MOST_IDS]))
    return Link(ACCEPT, accept_address(key, {"review": ids}, about))


def _has_unsure_header(review: Review) -> bool:
    """Its columns' names may then be a patient's values, and any sentence may give them."""
    return "header_unsure" in review.alarm_names


def _at_a_terminal(table: Table) -> str:
    return f"Its first row is not shown here, so accept it at a terminal: `{table.command}`."


def _alarms(own: Review, alarming: Sequence[Review]) -> list[str]:
    """Put one of each kind first, so that hundreds of one kind hide no other."""
    kinds: dict[str, list[str]] = {}
    for review in alarming:
        for alarm in review.alarms:
            if alarm.name == "header_unsure" or not _has_unsure_header(review):
                sentence = alarm if review is own else f"{review.dataset}: {alarm}"
                kinds.setdefault(alarm.name, []).append(sentence)
    return [sentence for turn in zip_longest(*kinds.values()) for sentence in turn if sentence]


def _listing(command: str, review: Review, alarms: Sequence[str]) -> list[str]:
    def shown(sentences: Sequence[str], most: int, noun: str, label: str = "") -> list[str]:
        lines = [label + inert(shortened(one, _LONGEST_SENTENCE)) for one in sentences[:most]]
        if len(sentences) > most:
            lines[-1] += f" **And {count(len(sentences) - most, f'more {noun}')}.**"
        return lines

    lines = shown(alarms, _MOST_ALARMS, "alarm", "**Alarm:** ")
    if _has_unsure_header(review):
        return lines
    said = " ".join(alarms)
    sentences = [one for one in review.sentences(len(review.columns)) if one not in said]
    if review.cols_added and "column_added" not in review.alarm_names:
        sentences.insert(
            0, f"{count(len(review.cols_added), 'column')} added: {listing(review.cols_added, 5)}."
        )
    sets = shown(review.set_sentences(), _MOST_SETS, "set")
    for most in range(_MOST_SENTENCES, 0, -1):
        listed = [*lines, *shown(sentences, most, "change"), *sets]
        if sum(math.ceil(len(line) / _LINE_WIDTH) for line in listed) <= _LISTED_LINES:
            break
    return [*listed, inert(f"All of it, with pictures: `{command} --open`")]


def _other_changes(review: Review) -> dict[str, dg.MetadataValue[Any]]:
    """Return what the description has no room for, as metadata that takes no click."""
    if _has_unsure_header(review):
        return {}
    pages: dict[str, dg.MetadataValue[Any]] = {}
    for part in review.parts():
        if isinstance(part, Grid) and part.headings[0] == "Column":
            pages["Columns"] = inline_table(part)
    if review.value_label_changes:
        pages["Other value labels"] = dg.MetadataValue.text(
            plain(listing(review.value_label_changes))
        )
    if notes := list(filter(None, [*review.notes, review.how_to_allow()])):
        pages["Notes"] = dg.MetadataValue.text(shortened(" ".join(notes), _LONGEST_NOTES))
    return pages


def _rows(review: Review) -> str:
    rows = count(review.rows_new, "row")
    if review.rows_old is not None:
        rows += f", was {review.rows_old:,}"
    if review.rows_changed is not None:
        rows += f": {review.rows_added:,} added, {review.rows_removed:,} removed, "
        rows += f"{review.rows_changed:,} changed"
    return rows
