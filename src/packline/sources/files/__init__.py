"""Each input format reads its files as lines of JSON, so that all that follows is the same for every one."""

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
COMPRESSED_ENDINGS = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")


def plain_name(name: str) -> str:
    """In lower case, and without the ending of a compressed file."""
    name = name.lower()
    return name.rpartition(".")[0] if name.endswith(COMPRESSED_ENDINGS) else name


def format_named(name: str) -> str | None:
    """What a file's name says that it is."""
    return next((each for each, endings in ENDINGS.items() if plain_name(name).endswith(endings)), None)
