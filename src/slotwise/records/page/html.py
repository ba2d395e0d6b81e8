"""Fills in templates. Every value is escaped, and a page may load nothing that is not in it."""

import base64
import hashlib
import re
import time
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from slotwise.model.units import DAY, HOUR, clipped, counted, format_duration, format_number, format_size
from slotwise.records.page.tasks import CAUSE_TEXT, sizes_tried
from slotwise.store.database import Store

_LONGEST_SENTENCE = 600  # A provider's error may run to pages.
_LONGEST_NAME = 80  # Three lines of a table's cell.
_DIGEST_LENGTH = 6  # Among a hundred names, two are alike once in 3,000 pages.
_SETTING = re.compile(r"`([a-z][\w .-]*)`", re.ASCII)

_STYLE, _SCRIPT = (
    (files(__package__) / "templates" / name).read_text("utf-8") for name in ("style.css", "live.js")
)


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


_STILL_POLICY = (
    f"default-src 'none'; style-src {_hash_source(_STYLE)}; img-src data:; "
    "base-uri 'none'; form-action 'none'"
)
LIVE_POLICY = f"{_STILL_POLICY}; script-src {_hash_source(_SCRIPT)}; connect-src 'self'"
"""The dashboard's Content-Security-Policy."""


def render(template: str, *, live: bool = False, **values: object) -> str:
    policy = LIVE_POLICY if live else _STILL_POLICY
    return _environment.get_template(template).render(values, live=live, policy=policy)


def project_of(store: Store) -> str:
    """Returns the name of the folder that the state folder is in, which tells one tab from another."""
    return store.path.absolute().parent.parent.name if store.path else ""


def error_page(problem: str) -> str:
    return render("error.html", title="slotwise", problem=problem)


def shortened(name: str, longest: int = _LONGEST_NAME) -> str:
    """Cuts a long name to its two ends and a digest, so that names that differ still do."""
    if len(name) <= longest:
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:_DIGEST_LENGTH]
    end = (longest - len(f"…{digest}…")) // 2
    return f"{name[:end]}…{digest}…{name[-end:]}"


def _hours(seconds: float) -> str:
    """Formats workers' time. Long times stay in hours, which is how they are priced."""
    return format_duration(seconds) if seconds < DAY else f"{seconds / HOUR:,.0f}h"


def _sentence(text: str, longest: int = _LONGEST_SENTENCE) -> Markup:
    """Returns a reason as HTML, with the settings that it has in backticks set as code."""
    return Markup(_SETTING.sub(r"<code>\1</code>", str(escape(clipped(text, longest)))))


def _moment(instant: float, form: str = "%d %b %Y, %H:%M:%S") -> str:
    return time.strftime(form, time.localtime(instant)).removeprefix("0" if form.startswith("%d") else "")


_environment = Environment(
    loader=PackageLoader(__name__.rpartition(".")[0]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals.update(style=Markup(_STYLE), script=Markup(_SCRIPT), cause_text=CAUSE_TEXT)
_environment.filters.update(
    clipped=clipped,
    counted=counted,
    duration=format_duration,
    figure=format_number,
    hours=_hours,
    moment=_moment,
    sentence=_sentence,
    shortened=shortened,
    size=format_size,
    sizes_tried=sizes_tried,
    whole="{:,.0f}".format,
)
