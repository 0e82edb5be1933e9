"""The formats of source files. `detect` finds a file's format, and each format yields chunks."""

# Each value of `format`, with the endings that its files usually have.
ENDINGS = {
    "jsonl": ("jsonl", ".ndjson", ".jsonlines"),
    "json": (".json",),
    "csv": (".csv",),
    "tsv": (".tsv", ".tab"),
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".arrows", ".feather"),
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
