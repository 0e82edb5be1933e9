"""Pass errors through Spark: packline's errors arrive unchanged, and Spark's have their secrets removed."""

import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

import msgspec

from packline.engines.spark.executor_checks import INSTALL
from packline.errors import PacklineError, Problem, RecipeError, TransientError, disk_errors

_MARK = "packline task failed: "
_SECRET_NAME = "(?i:secret|password|pwd|token|key|credential)"
_WRONG_PYTHON = re.compile(
    r"No module named|Cannot run program|PYTHON_VERSION_MISMATCH|Can't get attribute|PACKAGE_NOT_INSTALLED"
)


@contextmanager
def sent_to_driver() -> Iterator[None]:
    """On an executor, encode a packline error as text, from which the driver rebuilds the error.

    The task must fail, so that Spark retries it and then ends the job. But only the text of a task's error
    reaches the driver.
    """
    try:
        with disk_errors():
            yield
    except PacklineError as error:
        # The list of lines is for a driver of another release, which must be able to report that mismatch.
        lines, data = (
            json.dumps([type(error).__name__, *error.args]),
            json.dumps(list(map(asdict, error.problems))),
        )
        raise RuntimeError(f"{_MARK}{lines} {data.encode().hex()}") from None


@contextmanager
def explained(label: str, secrets: Mapping[str, Any]) -> Iterator[None]:
    """On the driver, turn Spark's errors into packline errors that contain no secrets."""
    from py4j.protocol import Py4JError  # type: ignore[import-untyped]
    from pyspark.errors import AnalysisException, PySparkException

    try:
        with _quiet_logs():
            yield
    except AnalysisException as error:
        # After its first line the message quotes the query, which may contain a secret.
        said = _redacted(re.split(r"\n|;|SQLSTATE", str(error).strip())[0], secrets)
        raise RecipeError(
            f"Spark refused it: {said}. Check the names, and the settings under `engine`."
        ) from None
    except Exception as error:
        if _follows_interrupt(error):
            raise KeyboardInterrupt from None
        if not isinstance(error, PySparkException | Py4JError):
            raise
        raise _decode_packline_error(str(error)) or _explain_spark_error(label, str(error), secrets) from None


def _follows_interrupt(error: BaseException | None) -> bool:
    """Whether the error was raised while a Ctrl-C was being handled.

    Py4J drops its connection on Ctrl-C, which can make the cleanup code of Py4J or PySpark fail.
    """
    return error is not None and (
        isinstance(error, KeyboardInterrupt) or _follows_interrupt(error.__context__)
    )


def _decode_packline_error(text: str) -> PacklineError | None:
    if not (found := re.search(rf'{_MARK}(\["\w+"(?:, "(?:[^"\\]|\\.)*")*\])( [0-9a-f]+)?', text)):
        return None
    name, *lines = json.loads(found[1])
    if found[2]:
        lines = msgspec.convert(json.loads(bytes.fromhex(found[2])), list[Problem])
    kinds = [PacklineError]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return next((kind for kind in kinds if kind.__name__ == name), PacklineError)(*lines)


def _explain_spark_error(label: str, text: str, secrets: Mapping[str, Any]) -> PacklineError:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if wrong := [line for line in lines if _WRONG_PYTHON.search(line)]:
        return RecipeError(f"An executor can't run packline: {_redacted(wrong[-1], secrets)}. {INSTALL}.")
    named = [line for line in lines if re.search(r"(Error|Exception): ", line)]
    said = _redacted(" ".join(dict.fromkeys(named[:1] + named[-1:] or lines[:1])), secrets)
    return TransientError(
        f"Spark failed in {label}: {said}. Check the settings under `engine`. For Spark's own log, set "
        "spark.log.level to WARN in engine.conf."
    )


def _redacted(text: str, secrets: Mapping[str, Any]) -> str:
    """Hide the passwords in URLs, and the values of settings whose names suggest a secret."""
    for key, value in secrets.items():
        if value and re.search(_SECRET_NAME, key):
            text = text.replace(str(value), "***")
    text = re.sub(rf"({_SECRET_NAME}\w*=|://[^/@\s:]*:(?=\S*@))[^\s;&@]+", r"\1***", text)
    return text[:1000].rstrip(". ")


@contextmanager
def _quiet_logs() -> Iterator[None]:
    """Silence the logs of PySpark and Py4J inside the block.

    PySpark logs a failed query with its plan and its arguments, which may contain secrets. Py4J logs Ctrl-C
    with a traceback.
    """
    of_queries = ["SQLQueryContextLogger", "DataFrameQueryContextLogger"]
    existing = logging.root.manager.loggerDict

    def is_wanted(record: logging.LogRecord) -> bool:
        return "py4j" not in record.pathname

    with ExitStack() as restore:
        logging.root.addFilter(is_wanted)
        restore.callback(logging.root.removeFilter, is_wanted)
        # PySpark makes these loggers when it first needs them, and fails if it finds a plain logger instead.
        for name in of_queries:
            if name not in existing:
                restore.callback(existing.pop, name, None)
        for logger in map(logging.getLogger, ["py4j.java_gateway", "py4j.clientserver", *of_queries]):
            restore.callback(setattr, logger, "disabled", logger.disabled)
            logger.disabled = True
        yield
