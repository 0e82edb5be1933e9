"""Why a stage built anything: what differs from the run that made the output's latest version."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct

from packline.runs.manifests import ExportManifest, Job, Manifest
from packline.runs.run import Run
from packline.storage.documents import digest, read_json

LOST = "it was missing or damaged"

_MOST_FILES = 3
_LONGEST_SHOWN = 30  # characters of a value
_NOT_FOR_EXPORT = {"path", "table", "name", "split", "repeat"}


class _Digest(NamedTuple):
    """Stands for a content, which can only be said to have changed."""

    value: Any


class _Summary(Struct):
    """A manifest without its shards."""

    fingerprint: str
    changes: list[str] = []
    why: str = ""


def _section(job: Job, name: str, *without: str) -> dict[str, Any]:
    return {f"{name}.{key}": value for key, value in job.recipe[name].items() if key not in without}


def _of_sources(job: Job, key: str) -> dict[str, Any]:
    return {f"sources[{number}].{key}": source[key] for number, source in enumerate(job.recipe["sources"])}


def _for_export(job: Job) -> dict[str, Any]:
    facts = {"shards.source_size": job.recipe["shards"]["source_size"]}
    for number, (source, rules) in enumerate(zip(job.recipe["sources"], job.rules, strict=True)):
        facts |= {f"sources[{number}].{key}": source[key] for key in source.keys() - _NOT_FOR_EXPORT}
        facts[f"sources[{number}].transform"] = _Digest(rules.portable().transform)
    return facts | {"curate.split_by": next((rules.split_by for rules in job.rules if rules.split_by), None)}


def _for_curate(job: Job) -> dict[str, Any]:
    given = [source["split"] for source in job.recipe["sources"]]
    return _section(job, "curate", "decontaminate") | {
        **_of_sources(job, "split"),
        "curate.decontaminate or its files": _Digest(job.evaluations.digest),
        "the sources in use": _Digest(job.unused),
        "the files that are held out": _Digest(
            [(each.name, each.split) for each in job.inputs if each.is_held_out and not given[each.source]]
        ),
    }


def _for_tokenize(job: Job) -> dict[str, Any]:
    return {
        "the tokenizer": _Digest(job.tokenizer.files_digest),
        "the chat template": _Digest(job.tokenizer.template_digest),
        **_section(job, "tokenizer", "path", "revision"),
        **_section(job, "chat", "template"),
    }


def _for_pack(job: Job) -> dict[str, Any]:
    return _section(job, "pack") | {
        **_of_sources(job, "repeat"),
        "shards.group_tokens": job.recipe["shards"]["group_tokens"],
        "output.trainer": job.recipe["output"]["trainer"],
        "output.format": _Digest(job.recipe["output"]["format"] == "megatron"),  # see `trainer_in_format`
    }


def _for_write(job: Job) -> dict[str, Any]:
    is_mixed = job.recipe["pack"]["mix"] or any(each != 1 for each in _of_sources(job, "repeat").values())
    has_names = is_mixed or job.recipe["output"]["trainer"] == "megatron"
    return _section(job, "output", "path", "replaces") | (_of_sources(job, "name") if has_names else {})


# What each stage goes by: its own settings, and the results of these stages.
_FACTS: dict[str, tuple[Callable[[Job], dict[str, Any]], list[str]]] = {
    "export": (_for_export, []),
    "curate": (_for_curate, ["export"]),
    "tokenize": (_for_tokenize, ["export"]),
    "pack": (_for_pack, ["tokenize", "curate"]),
    "write": (_for_write, ["pack"]),
    "verify": (lambda job: {}, ["write"]),
}


def explain(run: Run, stage: str, manifest: Manifest) -> None:
    """Fill in the manifest's `why`, and its `changes` unless the stage itself has found them."""
    folder = run.store.root / "runs" / (run.job.previous or "none")
    old_job, old = read_json(folder / "job.json", Job), read_json(folder / f"{stage}.json", _Summary)
    facts, earlier_stages = _FACTS[stage]
    before = [run.manifest(earlier, _Summary) for earlier in earlier_stages]
    if old_job is None or old is None:
        why = "first run"
    elif manifest.changes:
        why = "; ".join(manifest.changes)
    elif old.fingerprint == manifest.fingerprint:
        why = (before[0].why or LOST) if stage == "verify" else LOST  # it checks what was written again
    else:
        own = _differences(facts(old_job), facts(run.job))
        if isinstance(manifest, ExportManifest):
            whole = read_json(folder / "export.json", ExportManifest)
            own = _export_changes(old_job, whole, run.job, manifest, own) if whole else own
        inherited = [change for earlier in before for change in earlier.changes]
        manifest.changes = list(dict.fromkeys(own + inherited)) or ["packline or a library changed"]
        why = "; ".join(manifest.changes)
    if manifest.built:
        manifest.why = "a rebuild was asked for" if stage in run.job.rebuild else why


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    def said(name: str) -> str:
        values = ["unset" if each is None else each for each in (old[name], new[name])]
        if all(isinstance(each, int | str) and len(str(each)) <= _LONGEST_SHOWN for each in values):
            return f"{name} changed from {values[0]} to {values[1]}"
        return f"{name} changed"

    return [said(name) for name in sorted(old.keys() & new.keys()) if old[name] != new[name]]


def _export_changes(
    old_job: Job, old: ExportManifest, new_job: Job, new: ExportManifest, settings: list[str]
) -> list[str]:
    """`settings` are the changes in how the sources are read."""
    if not all(shard.lines_digest for shard in old.shards):  # an earlier release made them
        return ["packline changed"]
    was, now = _contents(old_job, old), _contents(new_job, new)
    differing = [name for name in now if name in was and was[name] != now[name]]
    # A file's shards also differ when it is read in another way, so then it is not blamed.
    files = [] if settings else [f"{name} changed" for name in differing]
    files += [f"{name} is new" for name in now if name not in was]
    files += [f"{name} is gone" for name in was if name not in now]
    if len(files) > _MOST_FILES + 1:
        files[_MOST_FILES:] = [f"{len(files) - _MOST_FILES:,} more files differ"]
    if changes := (settings if differing else []) + files:
        return changes
    same_order = [shard.key for shard in old.shards] == [shard.key for shard in new.shards]
    return ["a transform gave another result" if same_order else "the order of the inputs changed"]


def _contents(job: Job, exported: ExportManifest) -> dict[str, list[str]]:
    """A digest of each input, by its name, which several sources may share."""
    digests = [""] * len(job.inputs)
    for origin, shard in zip(exported.origins, exported.shards, strict=True):
        digests[origin.input] = digest(digests[origin.input], shard.key)
    contents = defaultdict(list)
    for file, content in zip(job.inputs, digests, strict=True):
        contents[file.name].append(content)
    return {name: sorted(each) for name, each in contents.items()}
