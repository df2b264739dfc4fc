"""What a column's name and label suggest that it is.

These are hints. Each sharpens a rule that also works without it, on the values alone.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from hvti_assets.sources.table import Column, type_name


class Meaning(NamedTuple):
    """Patterns for the words of a name or a label, which are in lower case."""

    words: str
    name: str | None = None
    """For the name alone, since short names run their words together."""

    def fits(self, column: Column) -> bool:
        return _fits(self, column.name, column.label)

    def is_in(self, text: str) -> bool:
        return re.search(rf"\b({self.words})\b", spaced(text)) is not None


@lru_cache(1 << 14)
def _fits(meaning: Meaning, name: str, label: str) -> bool:
    in_name = meaning.name is not None and re.search(meaning.name, name.lower())
    return bool(in_name) or meaning.is_in(f"{name} {label}")


@lru_cache(1 << 12)
def spaced(text: str) -> str:
    """Return the words of a name or a label, in lower case."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[a-zA-Z])(?=\d)|[\W_]+", " ", text[:1000]).lower()


PATIENT = Meaning(
    r"(patient|pat|pt|subject|subj|participant|person|case) (id|identifier|no|num|number|key)",
    r"^(u?subj(ect)?|pat(ient)?|pt|participant|person|case)_?(id|no|num|nr)?$|^(pid|mrn|ccfid)$",
)
IDENTIFYING = Meaning(r"id|identifier|key|code|no|nr|num|number|uid|uuid", r"id$")
"""It may tell rows apart: a patient's, or any other."""
ID = Meaning(r"id|identifier")
"""It also stays the same, as a plain number may not."""

COUNTER = Meaning(
    r"sequence (number|no)|row (number|no|id)|line (number|no)",
    r"seq_?(no|num|nr)?$|^(_n_|obs|row|rowid|rownum|rowno|recno|index|idx)$",
)
COUNTER_OF_ANOTHER_TABLE = Meaning(r"idvarval|srcseq")

OCCASION = Meaning(
    r"visit|cycle|period|week|month|year|day|dose number|time ?point|wave|round|episode",
    r"visit|tpt(num)?$",
)
"""A number that says when, and so measures nothing."""

RESULT = Meaning(
    r"results?|values?|findings?|scores?|comments?|notes?|severity|grade|outcome|status"
    r"|dose(?! (number|num|no|date|time|dt|day))|amount|quantity|classification",
    r"(orres|stres[cn]|valc?)$",
)

FREE_TEXT = Meaning(r"comments?|notes?|narrative|remarks?|verbatim|specify|free ?text")

FOLLOW_UP = Meaning(
    r"follow ?up|fup?|duration|dur|cumulative|cum|surv(ival)?|os|pfs|tte"
    r"|time to|(days|weeks|months|years|time) (since|from(?!.* to )|on|in|alive)"
    r"|censor(ed|ing)?|cut ?off|elapsed",
    r"^(fu|iv_|cum)|futime|fudays|follow|dur[a-z]?$",
)
"""It grows from one build to the next."""

RECENT = Meaning(r"last|latest|current|now|today|attained")

TIME = Meaning(
    r"dates?|dt|time|days?|weeks?|months?|years?|yrs?|quarter", r"(date|dt[cm]?|dy|year|days)$"
)

PERIOD = Meaning(r"month|quarter|year|yr|week")

STAMP = Meaning(
    r"extract(ed|ion)?|export(ed)?|build|built|run|batch|load(ed)?|refresh(ed)?|snapshot|version"
    r"|as ?of|(time ?)?stamp|updated?|modified|cut ?off|data ?cut|release|delivery"
)

FIXED = Meaning(
    r"sex|gender|fe?male|male|race|ethnic(ity)?|arm|treatment group|randomi[sz]ed|randomi[sz]ation"
    r"|birth|dob|born|baseline|pre ?op(erative)?|surgery|surg|operation|enrol(l?ment|led)?|consent"
    r"|height|weight|bmi|bsa|units?|site|cent(er|re)|hospital",
    r"^(trt|trt\d*[pa]n?|(act)?arm(cd)?|brthdtc?)$",
)
"""It does not change with time."""

START = Meaning(r"(?<!data )entry|onset|inclusion")

AGE = Meaning(r"age")
ARM = Meaning(r"arm|treatment|trt")
UNIT = Meaning(r"units?")

STATUS = Meaning(
    r"status|state|outcome|disposition|ongoing|completed?|completers?|discontinu[a-z]+|resolved"
    r"|withdr[a-z]+|events?|stage|phase|estado|statut|[eé]tat|stato|esito|zustand|desfecho",
    r"(stat|stt|out)$",
)
EVENT = Meaning(
    r"deaths?|dead|died|deceased|expired|mortality|event|relapsed?|recurrence|progression|stroke"
    r"|re ?op(eration)?|readmi(tted|ssion)",
    r"^dth",
)
"""As a column, one whose 1 or whose date is an event. As a value, the event itself."""
DEATH = Meaning(r"deaths?|dead|died|deceased|expired", r"^dth")
NO_EVENT = Meaning(r"cnsr|cens|censor(ed|ing)?|alive")
"""Its 0 is the event."""

OPEN = Meaning(
    r"ongoing|pending|open|active|unknown|missing|not|await(ed|ing)|continuing|current|in progress"
    r"|screen(ed|ing)|scheduled|planned|cut ?off|recovering|provisional|preliminary|draft|new"
    r"|prelim|under|suspected|probable|hospitali[sz]ed|admitted"
)
"""A value that every row leaves in the end."""

SITE = Meaning(
    r"site|cent(er|re)|ctr|hospital|clinic|facility|country|region|district|institution", r"^site"
)
PART = Meaning(
    rf"{SITE.words}|test|parameter|param|analyte|assay|lab", r"^site|test(cd)?$|^param(cd)?$"
)
"""It divides a table into parts that may come from different sources or have different units."""


_PLACEHOLDER = re.compile(
    r"((details|results?) )?"
    r"(unk(nown)?|pending|missing|await(ed|ing)|tbd|under investigation"
    r"|not (yet )?(known|reported|stated|available))"
)


def is_placeholder(value: str) -> bool:
    """Say whether a whole value stands in for one that is yet to come."""
    return _PLACEHOLDER.fullmatch(spaced(value).strip()) is not None


def is_open(value: str) -> bool:
    """A value such as "dead, cause unknown" is not, whatever its later words."""
    return OPEN.is_in(value) and not DEATH.is_in(spaced(value).strip().partition(" ")[0])


def grows(column: Column) -> bool:
    """Some words say so only of a time, as "viral load" and "last creatinine" show."""
    is_named = STAMP.fits(column) or RECENT.fits(column)
    return FOLLOW_UP.fits(column) or (is_named and _is_a_time(column))


def is_latest_result(column: Column) -> bool:
    is_news = STATUS.fits(column) or EVENT.fits(column)
    return RECENT.fits(column) and not (is_news or _is_a_time(column))


def _is_a_time(column: Column) -> bool:
    return type_name(column.type) != "number" or TIME.fits(column) or AGE.fits(column)


def is_fixed(column: Column) -> bool:
    """A word for time or for an event outweighs it, as in "days since surgery"."""
    return FIXED.fits(column) and not any(
        meaning.fits(column) for meaning in (FOLLOW_UP, RECENT, STAMP, STATUS, EVENT)
    )
