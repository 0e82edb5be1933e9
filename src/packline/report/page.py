"""The report as one self-contained page. Everything in it is escaped, since it quotes users' data."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from msgspec.structs import astuple

from packline.store.version import Version

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse }
th, td { padding: .25rem .75rem; border-bottom: 1px solid #8885; text-align: left; vertical-align: top }
td { overflow-wrap: anywhere }
td.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
"""


def render_report(result: Mapping[str, Any], version: Version, rejects: Sequence[Mapping[str, Any]]) -> str:
    settings, layout = version.settings, version.layout
    records, length = result["records"], layout.rows.length
    fates = [
        ("read", records["read"]),
        ("kept", records["kept"]),
        ("kept, but truncated", records["truncated"]),
        *(
            (f"{fate}: {reason}", n)
            for fate in ("rejected", "filtered")
            for reason, n in records[fate].items()
        ),
        *((f"warning: {reason}", n) for reason, n in records["warnings"].items()),
    ]
    splits = [
        (
            *(name, len(split["files"]), split["rows"], split["samples"], split["tokens"]),
            f"{1 - split['tokens'] / (split['rows'] * length):.2%}" if layout.profile.padded else "none",
            f"{split['trained_tokens'] / split['tokens']:.1%}",
        )
        for name, split in result["splits"].items()
    ]
    sections = [
        _table("Records", ["", "Records"], fates),
        _table("Rows", ["Split", "Files", "Rows", "Samples", "Tokens", "Padding", "Trained"], splits),
        _table(
            "Mix",
            ["Source", "Share of tokens asked", "Reached", "Tokens", "Passes"],
            [
                (source, "" if asked is None else f"{asked:.2%}", f"{reached:.2%}", tokens, round(passes, 3))
                for source, asked, reached, tokens, passes in map(astuple, version.mix)
            ],
        ),
        _table(
            "Embedding shards",
            ["Split", "Shard", "Ids", "Distinct ids", "Most ids in a row", "Most distinct ids in a row"],
            [
                (name, shard, *astuple(load))
                for name, split in version.splits.items()
                for shard, load in enumerate(split.embedding_shards)
            ],
        ),
        _table(
            "Stages",
            ["Stage", "Built", "Reused", "Seconds", "Why"],
            [
                (name, stage["built"], stage["reused"], stage["seconds"], stage["why"])
                for name, stage in result["stages"].items()
            ],
        ),
        _table(
            "First rejects",
            ["File", "Line", "Reason", "Message"],
            [(entry["file"], entry["line"], entry["reason"], entry["message"]) for entry in rejects],
        ),
        _table(
            "Settings",
            ["Key", "Value"],
            [(f"{part}.{key}", str(value)) for part, keys in settings.items() for key, value in keys.items()],
        ),
    ]
    name = escape(result["name"])
    return (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{name}: packline report</title>\n'
        f"<style>{_STYLE}</style>\n<h1>{name}</h1>\n<p><code>{escape(result['output'])}</code></p>\n"
        f"{''.join(sections)}</html>\n"
    )


def _table(title: str, heads: Sequence[str], rows: Sequence[Iterable[str | float]]) -> str:
    if not rows:
        return ""
    head = "".join(f"<th>{each}</th>" for each in heads)
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>\n" for row in rows)
    return f"<h2>{title}</h2>\n<table>\n<tr>{head}</tr>\n{body}</table>\n"


def _cell(value: str | float) -> str:
    return f"<td>{escape(value)}</td>" if isinstance(value, str) else f'<td class="number">{value:,}</td>'
