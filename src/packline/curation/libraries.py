"""The optional libraries that filters and redaction use."""

from packline.errors import RecipeError


def releases_of(*packages: str) -> str:
    """Name the installed releases, for a key. Raises `RecipeError` if a package is missing."""
    from importlib.metadata import PackageNotFoundError, version  # slow to import

    try:
        return ", ".join(f"{package} {version(package)}" for package in packages)
    except PackageNotFoundError as error:
        raise RecipeError(
            f"this needs {error.name}. Install packline with its `curate` extra, on every machine that runs it."
        ) from None
