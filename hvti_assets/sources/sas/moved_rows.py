"""Follow the rows that an update in place moved, and show them to pyreadstat.

A compressed row that grows may no longer fit on its page. SAS then stores it elsewhere, and its
pointer becomes a reference: the number of a page and of a pointer there, each from 1.
"""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hvti_assets.sources.sas.header import Header
from hvti_assets.sources.sas.page_run import SKIPPED, PageRun, Pointers, one_page
from hvti_assets.sources.sas.raw import Counts, FastPathError
from hvti_assets.sources.sas.view import Piece


def follow(
    run: PageRun, found: Pointers, places: Counts
) -> Iterator[tuple[PageRun, Pointers, Counts, Counts]]:
    """Find the rows at some places of a run, some of which hold references.

    Yield the pages that hold them, each with its pointers, the rows' places among those, and the
    rows' positions in `places`.
    """
    is_moved = np.isin(places, found.references)
    if not is_moved.all():
        yield run, found, places[~is_moved], np.flatnonzero(~is_moved)
    references, positions = places[is_moved], np.flatnonzero(is_moved)
    pages, numbers = _target_pages(run, found, references), found.length[references] - 1
    for page in np.unique(pages).tolist():
        target, here = one_page(run.path, run.header, page), pages == page
        pointers = target.pointers()
        if not np.isin(numbers[here], pointers.moved_here).all():
            raise FastPathError
        yield target, pointers, numbers[here], positions[here]


def _target_pages(run: PageRun, found: Pointers, references: Counts) -> Counts:
    pages = found.start[references] - run.bases[run.pages_of(references)] - 1
    run.refuse_pointers(references[(pages < 0) | (pages >= run.header.page_count)])
    return pages


def with_moved_rows(path: Path, header: Header, shown: list[int]) -> list[Piece]:
    """Return a piece for each of these pages, then for each page that holds a row of theirs.

    References are renumbered to match. Those on the added pages are hidden, never being wanted.
    """
    order, pieces = list(shown), list[Piece]()
    numbers = {page: number for number, page in enumerate(order, 1)}
    while len(pieces) < len(order):
        page = order[len(pieces)]
        run = one_page(path, header, page)
        found = run.pointers()
        targets = _target_pages(run, found, found.references)
        for place, target in zip(found.references.tolist(), targets.tolist(), strict=True):
            at = header.page_header + place * 3 * header.word
            if len(pieces) >= len(shown):
                run.data[at + 2 * header.word] = SKIPPED
                continue
            if target not in numbers:
                order.append(target)
                numbers[target] = len(order)
            struct.pack_into(header.order + header.word_code, run.data.data, at, numbers[target])
        pieces.append(run.data.tobytes() if len(targets) else header.span(page, page + 1))
    return pieces
