"""The optional libraries that filters and redaction use."""

from packline.errors import RecipeError


def releases_of(*packages: str) -> str:
    """Name the installed releases, for a key. Raises `RecipeError` if a package is missing."""
    from importlib.metadata import PackageNotFoundError, version  # slow to import

    try:
        return ", ".join(f"{package} {version(package)}" for package in packages)
    except PackageNotFoundError as error:
        raise RecipeError(
            f"{error.name} is not installed. Install packline with its `curate` extra, on every machine."
        ) from None


def require_same(drivers: str, own: str) -> None:
    """Check a worker's releases against the driver's, which the keys cover."""
    if own != drivers:
        raise RecipeError(
            f"The run started with {drivers}, and a worker has {own}. Install the same on both."
        )
