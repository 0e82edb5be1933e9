"""Describe a version: the settings that made it, and the layout of its rows."""

from typing import Any

import msgspec

from packline.formats import FORMATS
from packline.model.example import Kind
from packline.model.values.field_types import common_type
from packline.output.layout import OutputLayout
from packline.packing.overflow import NO_LIMIT
from packline.runs.manifests import FrozenFilter, PackManifest
from packline.runs.packing import limit_for, pack_settings, packer_for, shuffle_seed, task_of, trainer_for
from packline.runs.run import Run
from packline.sources.rules import Rules
from packline.storage.documents import digest
from packline.trainers import format_for
from packline.trainers.base import RowSpec


def settings_of_version(run: Run, packed: PackManifest) -> dict[str, Any]:
    """Every setting that changes the output, given the inputs."""
    recipe, tokenizer, limit = run.recipe, run.job.tokenizer, limit_for(run.recipe, run.kinds)
    sources = [
        _shown(rules) | source.model_dump(include={"split", "repeat"}, exclude_defaults=True)
        for source, rules in zip(recipe.sources, run.job.rules, strict=True)
    ]
    rows = {"length": recipe.pack.length, "strategy": pack_settings(run).strategy, "overflow": limit.overflow}
    return {
        "sources": {str(number): run.redacted(shown) for number, shown in enumerate(sources) if shown},
        "curate": _curation(run),
        "tokenizer": {
            "digest": tokenizer.key,
            "vocab_size": tokenizer.vocab_size,
            "pad_id": tokenizer.pad_id,
        },
        "chat": recipe.chat.model_dump(exclude={"template"}),
        **({"images": msgspec.to_builtins(tokenizer.family)} if tokenizer.family and run.has_images else {}),
        "pack": {
            **(dict.fromkeys(rows) if limit.length == NO_LIMIT else rows),
            **({"multiple": limit.multiple} if limit.multiple > 1 else {}),
            "shuffle": shuffle_seed(run) is not None,
            "seed": recipe.pack.seed if packed.mix else shuffle_seed(run),
            "mix": recipe.pack.mix and recipe.pack.mix.model_dump(),
        },
        "output": recipe.output.model_dump(exclude={"path", "replaces"})
        | {"format": format_for(recipe.output.trainer, recipe.output.format, recipe.task)}
        | ({"task": recipe.task} if recipe.task else {}),
        "shards": recipe.shards.model_dump(exclude={"compression"}),
    }


def layout_of(run: Run, packed: PackManifest) -> OutputLayout:
    kinds, output, tokenizer = run.kinds, run.recipe.output, run.job.tokenizer
    length, task = limit_for(run.recipe, kinds).length, task_of(run.recipe, kinds)
    format_name = format_for(output.trainer, output.format, task)
    rows = RowSpec(
        length=max(group.row_tokens for group in packed.shards) if length == NO_LIMIT else length,
        packed=packer_for(run, kinds).strategy != "none",
        pad_id=tokenizer.pad_id,
        most_samples=max(group.row_samples for group in packed.shards),
        multiple=run.recipe.pack.multiple,
        end_id=tokenizer.end_id,
        may_pack=pack_settings(run).strategy != "none",
        holds_other_columns=FORMATS[format_name].holds_other_columns,
        most_images=max(int(run.has_images), *(group.row_images for group in packed.shards)),
    )
    return OutputLayout(
        trainer=output.trainer,
        format=format_name,
        compression=output.compression,
        pairs=Kind.PAIR in kinds and trainer_for(run.recipe, kinds).tokenized,
        rows=rows,
        vocab_size=tokenizer.vocab_size,
        max_shard_size=output.max_shard_size,
        task=task,
        kept=common_type(group.kept for group in packed.shards),
        record=common_type(group.record for group in packed.shards),
    )


def _curation(run: Run) -> dict[str, Any]:
    curate, columns = run.recipe.curate, run.job.evaluations.columns
    return {
        **({"filters": list(map(_shown_filter, run.job.filters))} if run.job.filters else {}),
        **({"redact": curate.redact} if curate.redact else {}),
        "dedup": curate.dedup,
        "threshold": curate.threshold if curate.dedup == "near" else None,
        "decontaminate": run.job.evaluations.digest or None,
        **({"decontaminate_columns": columns} if columns else {}),
        "splits": curate.held_out,
        "seed": curate.seed if curate.held_out else None,
    }


def _shown_filter(frozen: FrozenFilter) -> Any:
    if frozen.function:
        return {frozen.name: {"digest": digest(frozen.function.code)}}
    if frozen.name == "pattern":  # it may spell out the very text that is to stay out of the output
        return {frozen.name: {"digest": digest(frozen.settings)}}
    return frozen.name if frozen.settings is None else {frozen.name: frozen.settings}


def _shown(rules: Rules) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(rules, task=None, keep=[]))
    if transform := rules.transform:
        shown["transform"] = {"name": transform.name, "digest": digest(transform.code)}
    return shown
