"""The command line. `commands` declares each command and its flags, and names the function that runs it."""

import json
import os
import sys
from collections.abc import Sequence
from pkgutil import resolve_name

from packline.cli.commands import parser
from packline.cli.console import STOPPED, show_log, stop_on_signals
from packline.engines.terminal import escape_output
from packline.errors import PacklineError, RecipeError, one_line


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 on success, 1 if it failed, 2 for a bad call or recipe, 130 if stopped."""
    escape_output()
    options = vars(parser().parse_args(arguments))
    stop_on_signals()
    try:
        with show_log():
            # The command's module is imported only now, so that --help is quick.
            resolve_name(f"packline.cli.{options.pop('function')}")(**options)
            sys.stdout.flush()
    except PacklineError as error:
        if error.report:
            print(one_line(f"Report: {error.report}"), file=sys.stderr)
        print(f"packline: {error}", file=sys.stderr)
        if options.get("as_json"):
            report = {"report": error.report} if error.report else {}
            print(json.dumps({"error": "\n".join(error.args)} | report))
        return 2 if isinstance(error, RecipeError) else 1
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        print(f"packline: {STOPPED}", file=sys.stderr)
        return 130
    return 0
