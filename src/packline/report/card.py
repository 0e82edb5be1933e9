"""Write a version's dataset card.

A card is often published, so it includes no name that the user gave, except the tokenizer's.
"""

from collections.abc import Mapping

from packline.errors import one_line
from packline.output.layout import OutputLayout
from packline.output.version import TokenizerName, Version
from packline.trainers.base import Tally


def render_card(version: Version) -> str:
    fingerprint, layout, records = version.fingerprint, version.layout, version.records.sentence
    splits = {name: split.tally for name, split in version.splits.items()}
    tokenized = layout.profile.tokenized
    lines = [
        *(_front_matter(fingerprint, layout, splits) if layout.file_format.read_by_datasets else []),
        f"# {'Tokenized records' if tokenized else 'Records'} {fingerprint}",
        "",
        f"packline wrote these `{layout.file_format.suffix}` files for the `{layout.trainer}` trainer"
        f"{_sizes(layout) if tokenized else ''}.",
        *([_made_with(version.tokenizer)] if version.tokenizer else []),
        f"The columns are {', '.join(f'`{name}`' for name in layout.file_spec.schema.names)}. {records}"
        if tokenized
        else records + ("" if layout.vocab_size else " Their tokens are estimated from their size."),
        *([f"Its {version.images.count:,} distinct images are in `images/`."] if version.images else []),
        "",
        "| Split | Rows | Samples | Tokens | Trained tokens |",
        "|---|--:|--:|--:|--:|",
        *(
            f"| {name} | {each.rows:,} | {each.samples:,} | {each.tokens:,} | {each.trained_tokens:,} |"
            for name, each in splits.items()
        ),
        "",
        f"```{layout.language(next(iter(splits)))}",
        *version.how_to_load("path/to/this/folder", next(iter(splits))),
        "```",
        "",
        "`manifest.json` has the settings and checksums. `packline verify .` checks every file, and",
        "`packline inspect .` shows a row as text.",
    ]
    return "\n".join(lines) + "\n"


def _sizes(layout: OutputLayout) -> str:
    length = "" if layout.profile.whole_documents else f" at length {layout.rows.length:,}"
    return f"{length}, with a vocabulary of {layout.vocab_size:,}"


def _made_with(tokenizer: TokenizerName) -> str:
    if tokenizer.revision:
        return f"The tokenizer is that of `{tokenizer.name}`, at revision `{tokenizer.revision}`."
    name = one_line(tokenizer.name).replace("`", "'")
    return f"The tokenizer is `{name}`, from files."


def _front_matter(fingerprint: str, layout: OutputLayout, splits: Mapping[str, Tally]) -> list[str]:
    """The card's YAML header, which the `datasets` library reads.

    The header has the fingerprint because `datasets` keys its cache by the config. It has the row counts
    because they are the only way for `datasets` to notice a missing file.
    """
    return [
        "---",
        "configs:",
        "- config_name: default",
        f'  description: "packline {fingerprint}"',
        "  data_files:",
        *(f'  - {{split: "{name}", path: "{layout.file_format.split_pattern(name)}"}}' for name in splits),
        "dataset_info:",
        "  splits:",
        *(
            f'  - {{name: "{name}", num_examples: {each.rows}, num_bytes: 0}}'
            for name, each in splits.items()
        ),
        "---",
        "",
    ]
