"""Charts of numbers and dates, as SVG. Old and new differ in their form as well as in colour."""

import io
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

_OLD, _NEW, _SAME = "#c9ced6", "#0b63b6", "#8a929e"
_BINS = 30
_MOST_POINTS = 200
_YEARS_IN_REACH = 200
_DAYS_WITH_HOURS = 4
_FIRST_DAY = datetime(1970, 1, 1)

_STYLE: dict[Any, object] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "hvti",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#59616e",
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titley": 1,
    "legend.frameon": False,
}


def before_and_after(old: Numbers, new: Numbers, names: tuple[str, str], is_date: bool) -> str:
    """Draw two histograms, as shares of their rows: the old filled, and the new outlined."""
    old, new = old[np.isfinite(old)], new[np.isfinite(new)]
    both = np.concatenate([old, new])
    low, high = (both.min(), both.max()) if len(both) else (0, 0)
    room = max(high - low, 1e-9 * abs(high)) or 1
    edges = np.linspace(low, low + room, _BINS + 1)
    if np.all(both == np.trunc(both)) and room < 1e9:  # Each bar has as many whole numbers.
        width = np.ceil((room + 1) / _BINS)
        edges = np.arange(low - 0.5, high + width, width)

    def draw(axes: Axes) -> None:
        shares = [100 * np.histogram(one, edges)[0] / max(len(one), 1) for one in (old, new)]
        axes.stairs(shares[0], edges, fill=True, color=_OLD, label=names[0])
        axes.stairs(shares[1], edges, color=_NEW, linewidth=1.8, label=names[1])
        axes.set_ylabel("% of values")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=2, borderaxespad=0)
        _mark(axes.xaxis, is_date)

    return _svg(draw)


def old_against_new(old: Numbers, new: Numbers, is_date: bool) -> str:
    """Draw some matched rows. One that has not changed lies on the diagonal."""
    is_drawn = np.isfinite(old) & np.isfinite(new)

    def draw(axes: Axes) -> None:
        for rows, marker, colour, name in (
            (is_drawn & (old == new), ".", _SAME, "Same"),
            (is_drawn & (old != new), "x", _NEW, "Changed"),
        ):
            some = np.flatnonzero(rows)
            some = some[:: len(some) // _MOST_POINTS + 1]
            if len(some):
                axes.plot(old[some], new[some], marker, color=colour, markersize=4, label=name)
        ends = [old[is_drawn].min(), old[is_drawn].max()]
        axes.plot(ends, ends, "--", color=_SAME, linewidth=0.8, label="No change")
        axes.set(xlabel="Old value", ylabel=None if is_date else "New value")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3, borderaxespad=0)
        _mark(axes.xaxis, is_date)
        _mark(axes.yaxis, is_date)

    return _svg(draw)


def _mark(axis: Axis, is_date: bool) -> None:
    low, high = axis.get_view_interval()
    has_calendar = is_date and high - low > 60 and max(-low, high) < _YEARS_IN_REACH * 365
    is_wide = is_date or max(-low, high) >= 1e5
    axis.set_major_locator(MaxNLocator(3 if is_wide else 6))
    if has_calendar:
        calendar = AutoDateLocator(minticks=2, maxticks=4)  # type: ignore[no-untyped-call]
        axis.set_major_locator(calendar)
    has_hours = high - low < _DAYS_WITH_HOURS
    axis.set_major_formatter(lambda at, _: _day(at, has_hours) if is_date else f"{at:,.13g}")


def _day(days: float, with_hours: bool) -> str:
    try:
        moment = _FIRST_DAY + timedelta(days)
        return f"{moment.date()}\n{moment:%H:%M}" if with_hours else str(moment.date())
    except OverflowError:
        return "beyond 9999" if days > 0 else "before year 1"


def _svg(draw: Callable[[Axes], None]) -> str:
    text = io.StringIO()
    with rc_context(_STYLE):
        figure = Figure((5.2, 2.3))
        draw(figure.add_axes((0.16, 0.19, 0.78, 0.68)))
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", metadata=unsigned)
    # Within a page it needs no prologue, no styles of its own, and no ids that others have too.
    svg = text.getvalue()
    svg = re.sub(r'(?s)<style.*?</style>| xmlns(:\w+)?="[^"]*"|(?<=<g) id="[^"]*"', "", svg)
    svg = re.sub(r"(?<=\.\d\d)\d+(?=[^<>]*>)", "", svg[svg.index("<svg") :])
    return re.sub(r"\s+", " ", svg)
