"""`packline run`."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict

from packline.engines.process import freeze_imports, tune_process


def run_recipe(
    recipe: str,
    overrides: list[tuple[str, str]],
    date: str | None,
    as_json: bool,
    rebuild: list[str],
    no_publish: bool,
) -> None:
    tune_process()  # before NumPy and Arrow are imported
    from packline import Recipe, run
    from packline.cli.summary import summary

    freeze_imports()
    with redirect_stdout(sys.stderr):  # a transform may print
        result = run(Recipe.load(recipe, dict(overrides)), date=date, rebuild=rebuild, publish=not no_publish)
    print(json.dumps(asdict(result)) if as_json else summary(result))
