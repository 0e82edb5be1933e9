"""Render the report as one self-contained page. Every value is escaped, since it may quote users' data."""

import shlex
from functools import cache
from typing import NamedTuple

import jinja2

from packline.errors import printable
from packline.packing.lengths import BIN_ENDS
from packline.report import POLICY, start_of_page
from packline.report.contents import Failure, Report
from packline.report.sanity_checks import warnings_about


class Bin(NamedTuple):
    least: int
    most: int
    samples: int


def render_report(report: Report, owner: str) -> bytes:
    return _render("page.html", owner, report=report, doubts=[*warnings_about(report), *report.logged])


def render_failure(failure: Failure, owner: str) -> bytes:
    return _render("failure.html", owner, report=failure)


def _render(template: str, owner: str, **values: object) -> bytes:
    page = _templates().get_template(template).render(policy=POLICY, **values)
    return start_of_page(owner) + page.encode(errors="backslashreplace")


@cache
def _templates() -> jinja2.Environment:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_shown,
    )
    pages.filters |= {"bins": _bins, "percent": lambda share: f"{share:.1%}", "quote": shlex.quote}
    return pages


def _as_shown(value: object) -> object:
    """Format a value for the page: integers get thousands separators, and strings are made printable.

    Types are compared exactly, because a macro's `Markup` is a subclass of str, and bool is a subclass of
    int.
    """
    return f"{value:,}" if type(value) is int else printable(value) if type(value) is str else value


def _bins(counts: list[int]) -> list[Bin]:
    """A histogram's bins, from the first that holds a sample to the last that does."""
    ends, used = [-1, *BIN_ENDS.tolist()], [n for n, count in enumerate(counts) if count]
    return [Bin(ends[n] + 1, ends[n + 1], counts[n]) for n in range(used[0], used[-1] + 1)]
