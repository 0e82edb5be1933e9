"""report.html: one run, for a person to judge. Airflow's web server imports this much of it."""

import hashlib

REPORT = "report.html"
POLICY = "default-src 'none'; style-src 'unsafe-inline'"  # a browser runs and fetches nothing for it


def start_of_page(owner: str) -> bytes:
    """`owner` names the DAG run that made the report, if one did, so that no other can pass it off."""
    mark = hashlib.sha256(owner.encode(errors="backslashreplace")).hexdigest()[:32]
    return f'<!doctype html>\n<html lang="en" data-packline-report="1" data-owner="{mark}">\n'.encode()
