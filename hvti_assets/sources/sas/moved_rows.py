"""Show pyreadstat some pages of a file whose rows were moved by an update in place.

A compressed row that grows may no longer fit on its page. SAS then stores it elsewhere, and its
pointer becomes a reference: the number of a page and of a pointer there, each from 1.
"""

import struct
from pathlib import Path

from hvti_assets.sources.sas.header import Header
from hvti_assets.sources.sas.page_run import SKIPPED, one_page
from hvti_assets.sources.sas.view import Piece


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
        targets = found.start[found.references] - 1
        run.refuse_pointers(found.references[(targets < 0) | (targets >= header.page_count)])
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
