"""Why a stage built anything: what differs from the run that made the output's latest version."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec import Struct

from packline.stages.manifests import ExportManifest, Job, Manifest
from packline.stages.run import Run
from packline.store.files import digest, read_json

_MOST_CHANGES = 3


class _Digest(NamedTuple):
    """Stands for a content, which can only be said to have changed."""

    value: Any


class _Summary(Struct):
    """A manifest without its shards."""

    fingerprint: str
    changes: list[str] = []


def _section(job: Job, name: str, *without: str) -> dict[str, Any]:
    return {f"{name}.{key}": value for key, value in job.recipe[name].items() if key not in without}


def _for_export(job: Job) -> dict[str, Any]:
    facts = {"shards.source_size": job.recipe["shards"]["source_size"]}
    for number, (source, rules) in enumerate(zip(job.recipe["sources"], job.rules, strict=True)):
        facts |= {
            f"sources[{number}].{key}": source[key] for key in source.keys() - {"path", "table", "name"}
        }
        facts[f"sources[{number}].transform"] = _Digest(rules.portable().transform)
    return facts


def _for_tokenize(job: Job) -> dict[str, Any]:
    contents = {
        "the tokenizer": job.tokenizer.files_digest,
        "the chat template": job.tokenizer.template_digest,
    }
    return (
        {name: _Digest(value) for name, value in contents.items()}
        | _section(job, "tokenizer", "path")
        | _section(job, "chat", "template")
    )


def _for_pack(job: Job) -> dict[str, Any]:
    return _section(job, "pack") | {
        "shards.group_tokens": job.recipe["shards"]["group_tokens"],
        "output.trainer": job.recipe["output"]["trainer"],
    }


_FACTS: dict[str, Callable[[Job], dict[str, Any]]] = {
    "export": _for_export,
    "tokenize": _for_tokenize,
    "pack": _for_pack,
    "write": lambda job: _section(job, "output", "path"),
}


def explain(run: Run, stage: str, before: str | None, manifest: Manifest) -> None:
    """Fill in the manifest's `changes` and `why`. `before` is the stage that this one follows."""
    folder = run.store.root / "runs" / (run.job.previous or "none")
    job, earlier = read_json(folder / "job.json", Job), read_json(folder / f"{stage}.json", _Summary)
    if job is None or earlier is None:
        why = "the store knows no earlier run of this output"
    elif earlier.fingerprint == manifest.fingerprint:
        why = "it was missing or damaged"
    else:
        changes = run.manifest(before, _Summary).changes if before else []
        changes += _differences(*map(_FACTS.get(stage, lambda _: {}), (job, run.job)))
        if isinstance(manifest, ExportManifest) and not changes:
            exported = read_json(folder / "export.json", ExportManifest)
            changes += _input_changes(_contents(job, exported or manifest), _contents(run.job, manifest))
        changes = list(dict.fromkeys(changes)) or ["packline or a library changed"]
        if len(changes) > _MOST_CHANGES + 1:
            changes[_MOST_CHANGES:] = [f"{len(changes) - _MOST_CHANGES:,} more changes"]
        manifest.changes, why = changes, "; ".join(changes)
    if manifest.built:
        manifest.why = "a rebuild was asked for" if stage in run.job.rebuild else why


def _differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for name in sorted(old.keys() & new.keys()):
        if old[name] != new[name]:
            values = ["unset" if each is None else each for each in (old[name], new[name])]
            is_short = all(isinstance(each, int | str) and len(str(each)) <= 30 for each in values)
            yield f"{name} changed" + " from {} to {}".format(*values) * is_short


def _contents(job: Job, exported: ExportManifest) -> dict[tuple[int, str], str]:
    """Of each input, by its source and name."""
    contents = [""] * len(job.inputs)
    for origin, shard in zip(exported.origins, exported.shards, strict=True):
        contents[origin.input] = digest(contents[origin.input], shard.identity)
    return {(file.source, file.name): content for file, content in zip(job.inputs, contents, strict=True)}


def _input_changes(old: dict[tuple[int, str], str], new: dict[tuple[int, str], str]) -> list[str]:
    changes = [
        f"{name} {'changed' if (source, name) in old else 'is new'}"
        for (source, name), content in new.items()
        if old.get((source, name)) != content
    ]
    return changes + [f"{name} is gone" for source, name in old if (source, name) not in new]
