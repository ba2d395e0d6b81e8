"""The master's HTML page of an application, which has what its JSON lacks."""

import html
import re
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

_LIMIT = r"(Unlimited|\d{1,10}) \((\d{1,10}) granted[^()]{0,40}\)"
_LIMITS = re.compile(rf"Cores: {_LIMIT} Executor Limit: {_LIMIT}")
_DRIVER_LINK = re.compile(r'<a href="([^"<>]*)"[^<>]*>\s*Application Detail UI')
_HOST_AND_PORT = re.compile(r"https?://([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?", re.ASCII)
# A row's cells: id, worker, cores, memory, resource profile (from Spark 3.4), custom resources, state, logs.
_EXECUTOR = re.compile(
    r"(\d{1,10})\|([^|]+)\|(\d{1,10})\|(\d{1,10})\|(?:(\d{1,10})\|)?[^|]*\|([A-Z]+)\|[^|]*\|"
)


@dataclass(frozen=True, slots=True)
class Limits:
    """None is no limit."""

    max_cores: int | None
    cores: int
    max_executors: int | None
    """The target of dynamic allocation."""
    executors: int


class ExecutorRow(NamedTuple):
    id: str
    worker: str
    cores: int
    memory_mib: int
    profile: int
    state: str


@dataclass(frozen=True, slots=True)
class ApplicationPage:
    limits: Limits
    executors: tuple[ExecutorRow, ...]
    """Removed ones too."""
    driver_api: str | None


def parse_application_page(page: str, ui: str, app: str) -> ApplicationPage | None:
    """Returns None for another page, as of an application that has just ended, or one of an unknown form."""
    found = _LIMITS.findall(_text(page))
    if not found:
        return None
    # The last, because the application's name comes earlier and may say anything.
    max_cores, cores, max_executors, executors = found[-1]
    limits = Limits(_limit(max_cores), int(cores), _limit(max_executors), int(executors))
    rows = (row.partition("</tr>")[0].split("</td>") for row in page.split("<tr>")[1:])
    table = []
    for cells in (cells for cells in rows if cells[1:]):
        if not (m := _EXECUTOR.fullmatch("|".join(map(_text, cells)))):
            return None
        table.append(ExecutorRow(m[1], m[2], int(m[3]), int(m[4]), int(m[5] or 0), m[6]))
    if len(table) < limits.executors:
        return None
    return ApplicationPage(limits, tuple(table), _driver_api(page, ui, app))


def _text(markup: str) -> str:
    return " ".join(re.sub(r"<[^<>]*>", " ", markup).split())


def _limit(text: str) -> int | None:
    return None if text == "Unlimited" else int(text)


def _driver_api(page: str, ui: str, app: str) -> str | None:
    """The application chooses its link, so only a host and a port are taken from it."""
    link = _DRIVER_LINK.search(page)
    address = html.unescape(link[1]).rstrip("/") if link else ""
    segment = quote(app, safe="")
    if address.endswith(f"/proxy/{app}"):
        address = f"{ui}/proxy/{segment}"
    elif not _HOST_AND_PORT.fullmatch(address):
        return None
    return f"{address}/api/v1/applications/{segment}"
