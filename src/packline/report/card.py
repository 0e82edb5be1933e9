"""A version's dataset card. It holds no name or text of the user's, since a card is often published."""

from collections.abc import Mapping

from packline.records.layout import RecordLayout
from packline.records.trainers.base import Tally


def render_card(fingerprint: str, layout: RecordLayout, splits: Mapping[str, Tally], records: str) -> str:
    length = "" if layout.profile.whole_documents else f" at length {layout.rows.length:,}"
    lines = [
        *(_front_matter(fingerprint, layout, splits) if layout.file_format.read_by_datasets else []),
        f"# Tokenized records {fingerprint}",
        "",
        f"packline wrote these `{layout.file_format.suffix}` files for the `{layout.trainer}` "
        f"trainer{length}, with a vocabulary of {layout.vocab_size:,}.",
        f"The columns are {', '.join(f'`{name}`' for name in layout.file_spec.widths)}. {records}",
        "",
        "| Split | Rows | Samples | Tokens | Trained tokens |",
        "|---|--:|--:|--:|--:|",
        *(
            f"| {name} | {each.rows:,} | {each.samples:,} | {each.tokens:,} | {each.trained_tokens:,} |"
            for name, each in splits.items()
        ),
        "",
        "```python",
        *layout.how_to_load("path/to/this/folder", next(iter(splits)), alone=len(splits) == 1),
        "```",
        "",
        "`manifest.json` has the settings and checksums. `packline verify .` checks every file, and",
        "`packline inspect .` shows a row as text.",
    ]
    return "\n".join(lines) + "\n"


def _front_matter(fingerprint: str, layout: RecordLayout, splits: Mapping[str, Tally]) -> list[str]:
    """`datasets` keys its cache by the config, and notices a lost file only by the row counts."""
    suffix = layout.file_format.suffix
    return [
        "---",
        "configs:",
        "- config_name: default",
        f'  description: "packline {fingerprint}"',
        "  data_files:",
        *(f'  - {{split: "{name}", path: "{name}-*{suffix}"}}' for name in splits),
        "dataset_info:",
        "  splits:",
        *(
            f'  - {{name: "{name}", num_examples: {each.rows}, num_bytes: 0}}'
            for name, each in splits.items()
        ),
        "---",
        "",
    ]
