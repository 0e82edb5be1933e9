"""report.html, the page on which a person reviews one run.

This module holds the part that Airflow's web server imports.
"""

import hashlib
import re

REPORT = "report.html"
# The page's Content Security Policy: the browser runs no script and fetches nothing.
POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def start_of_page(owner: str) -> bytes:
    """The first bytes of a report, which include a hash of `owner`.

    `owner` names the DAG run that made the report, if any, so that another run can't show the report as its
    own.
    """
    mark = hashlib.sha256(owner.encode(errors="backslashreplace")).hexdigest()[:32]
    return f'<!doctype html>\n<html lang="en" data-packline-report="1" data-owner="{mark}">\n'.encode()


def without_filtered_text(page: bytes) -> bytes:
    """A report without its quotes of filtered records. A quote is escaped, so it has no `<`."""
    return re.sub(rb'<pre class="filtered">[^<]*</pre>', b"", page)
