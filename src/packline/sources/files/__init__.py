"""The formats of source files. `detect` finds a file's format, and each format yields `chunks`.

The formats are in `json_files/`, `tables/` and `text`. `arrow_values` and `class_labels` read Arrow's
columns. `base` has the class that every format extends, and `decoding` decompresses a file and decodes its
text.
"""

import re

# Each value of `format`, with the endings that its files usually have.
ENDINGS = {
    "jsonl": ("jsonl", ".ndjson", ".jsonlines"),
    "json": (".json",),
    "csv": (".csv",),
    "tsv": (".tsv", ".tab"),
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".arrows", ".feather"),
    "xlsx": (".xlsx", ".xlsm"),
    **dict.fromkeys(["text", "paragraphs", "lines"], (".txt", ".text", ".md")),
}
# Each compression, with the pattern of a file's first bytes and its usual endings.
COMPRESSIONS = {
    "gzip": (rb"\x1f\x8b", (".gz", ".gzip")),
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", (".zst", ".zstd")),
    "bz2": (rb"BZh\d(1AY&SY|\x17rE8P)", (".bz2",)),
    "xz": (rb"\xfd7zXZ\0", (".xz",)),
}
COMPRESSED_ENDINGS = tuple(ending for _, endings in COMPRESSIONS.values() for ending in endings)


def plain_name(name: str) -> str:
    """The name in lower case, and without the ending of a compressed file."""
    name = name.lower()
    return name.rpartition(".")[0] if name.endswith(COMPRESSED_ENDINGS) else name


def format_named(name: str) -> str | None:
    """The format that a file's name suggests, or None."""
    return next((each for each, endings in ENDINGS.items() if plain_name(name).endswith(endings)), None)


_DOCUMENT = re.compile(
    r".*\.(md|mdx|markdown|rst|adoc|org|tex|html?|css|scss|vue|svelte|[cm]?[jt]sx?|py[ix]?|ipynb|r|jl|m|mm"
    r"|[ch](c|h|pp|xx)?|cu|cs|fs|go|rs|zig|swift|dart|java|kts?|scala|groovy|gradle|clj|el|lisp|hs|ml|lean"
    r"|exs?|erl|rb|php|pl|pm|lua|sh|bash|zsh|ps1|bat|sql|sol|s?v|vhd|f90|asm|proto|cmake|mk|tf|ya?ml|toml"
    r"|ini|cfg|xml)"
)


def is_document(name: str) -> bool:
    """Whether a file's name is that of source code, a page or notes, which are each one text."""
    return _DOCUMENT.fullmatch(plain_name(name)) is not None
