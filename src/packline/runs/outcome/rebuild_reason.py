"""Explain why a stage built anything, by comparing with the run that made the output's latest version."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from packline.runs.manifests import ExportManifest, Job, Manifest
from packline.runs.run import Run
from packline.storage.documents import read_json

LOST = "it was missing or damaged"

_MOST_FILES = 3
_LONGEST_SHOWN = 30  # a value with more characters than this is not shown
_NO_KEY = object()


class _Summary(Struct):
    """A manifest without its shards."""

    fingerprint: str
    settings: dict[str, str] | None = None  # release 0.1.0 recorded none
    changes: list[str] = []
    rebuild_reason: str = ""


def explain(run: Run, stage: str, manifest: Manifest, reads: Sequence[str]) -> None:
    """Fill in the manifest's `rebuild_reason` and `changes`. `reads` are the stages whose results it uses."""
    folder = run.store.root / "runs" / (run.job.previous or "none")
    old_job, old = read_json(folder / "job.json", Job), read_json(folder / f"{stage}.json", _Summary)
    before = [run.manifest(earlier, _Summary) for earlier in reads]
    if old_job is None or old is None:
        reason = "first run"
    elif old.settings is None:
        keys = (name for name in sorted(manifest.settings) if _value_of(name, run.job.recipe) is not _NO_KEY)
        reason = "; ".join(
            [*filter(None, (_change_in(key, old_job, run.job) for key in keys)), "packline changed"]
        )
    elif manifest.changes:  # the stage found the changes itself
        reason = "; ".join(manifest.changes)
    elif old.fingerprint == manifest.fingerprint:
        # Verify checks whatever write built, so it takes write's reason.
        reason = (before[0].rebuild_reason or LOST) if stage == "verify" else LOST
    else:
        names = sorted(old.settings.keys() | manifest.settings.keys())
        differing = (name for name in names if old.settings.get(name, "") != manifest.settings.get(name, ""))
        own = [change for name in differing if (change := _change_in(name, old_job, run.job))]
        if isinstance(manifest, ExportManifest):
            whole = read_json(folder / "export.json", ExportManifest)
            own = _export_changes(old_job, whole, run.job, manifest, own) if whole else own
        inherited = [change for earlier in before for change in earlier.changes]
        manifest.changes = list(dict.fromkeys(own + inherited)) or ["packline or a library changed"]
        reason = "; ".join(manifest.changes)
    if manifest.built:
        manifest.rebuild_reason = "a rebuild was asked for" if stage in run.job.rebuild else reason


def _change_in(setting: str, old_job: Job, new_job: Job) -> str:
    """Describe how a setting changed between two jobs, or return "" for a recipe key that didn't change.

    A stage's value may come from several recipe keys, of which only one changed.
    """
    values = [_value_of(setting, job.recipe) for job in (old_job, new_job)]
    if values == [_NO_KEY, _NO_KEY]:  # not a recipe key, but a description such as "the tokenizer"
        return f"{setting} changed"
    if values[0] == values[1] or _NO_KEY in values:  # a key in only one job: a source came or went
        return ""
    old, new = ("unset" if each is None else each for each in values)
    if all(isinstance(each, int | str) and len(str(each)) <= _LONGEST_SHOWN for each in (old, new)):
        return f"{setting} changed from {old} to {new}"
    return f"{setting} changed"


def _value_of(key: str, recipe: Any) -> Any:
    try:
        for part in re.split(r"[].[]+", key):
            recipe = recipe[int(part) if part.isdecimal() else part]
    except LookupError:
        return _NO_KEY
    return recipe


def _export_changes(
    old_job: Job, old: ExportManifest, new_job: Job, new: ExportManifest, settings: list[str]
) -> list[str]:
    """Describe what changed in export's inputs. `settings` lists the changes in how the sources are read."""
    was, now = _contents(old_job, old), _contents(new_job, new)
    kept = [name for name in now if name in was]
    # A changed setting may change which columns are read, so in that case no file is blamed.
    files = [] if settings else [f"{name} changed" for name in kept if was[name].lines != now[name].lines]
    files += [f"{name} is new" for name in now if name not in was]
    files += [f"{name} is gone" for name in was if name not in now]
    if len(files) > _MOST_FILES + 1:
        files[_MOST_FILES:] = [f"{len(files) - _MOST_FILES:,} more files differ"]
    if changes := (settings if any(was[name] != now[name] for name in kept) else []) + files:
        return changes
    if _keys(old) != _keys(new):
        is_reordered = sorted(_keys(old)) == sorted(_keys(new)) or list(was) != list(now)
        return ["the order of the inputs changed" if is_reordered else "packline or a library changed"]
    if not new.unopened or old.unopened != new.unopened:
        return ["a transform gave another result"]
    n = next((n for n in new.unopened if old.shards[n].identity != new.shards[n].identity), min(new.unopened))
    first, *later = new.origins[n].inputs
    return settings or [
        f"an image of {new_job.inputs[first].name}{' or a file after it' * bool(later)} changed"
    ]


def _keys(exported: ExportManifest) -> list[str]:
    """For each shard, the key that stands for its records, whatever their images' files hold."""
    return [exported.unopened.get(n, shard).key for n, shard in enumerate(exported.shards)]


class _Content(NamedTuple):
    lines: list[int]  # the digests of a file's lines
    keys: list[str]  # the keys of its shards, which also cover how the lines were read


def _contents(job: Job, exported: ExportManifest) -> dict[str, _Content]:
    """The inputs by file name. Several sources may have a file of the same name."""
    contents: dict[str, _Content] = defaultdict(lambda: _Content([], []))
    for origin, shard, key in zip(exported.origins, exported.shards, _keys(exported), strict=True):
        for number, part in enumerate(shard.parts, origin.input):
            content = contents[job.inputs[number].name]
            content.lines.append(part.digest)
            content.keys.append(key)
    return {name: _Content(sorted(each.lines), sorted(each.keys)) for name, each in contents.items()}
