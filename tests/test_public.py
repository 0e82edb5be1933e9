"""What is public must keep working in every later release. `public.txt` lists it.

A line there may gain an optional argument or another choice, but nothing in it may go or change. A new line
is a new promise, so keep a name private unless users need it.
"""

import argparse
import inspect
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

import msgspec
from pydantic import BaseModel

import packline
import packline.airflow
import packline.plugins
from packline.cli import commands as cli
from packline.formats import FORMATS
from packline.frames.export import ExportedFile
from packline.model.conventions.keys import MAPPABLE_FIELDS
from packline.runs.outcome.result import Result
from packline.sources.files import ENDINGS
from packline.sources.schemas import SCHEMAS
from packline.tokenizers import PRESETS
from packline.trainers import TRAINERS
from tests.docs.pages import PAGES

TABLES = {
    "sources.format": ENDINGS,
    "sources.schema": SCHEMAS,
    "sources.columns": MAPPABLE_FIELDS,
    "tokenizer.preset": PRESETS,
    "curate.decontaminate.format": ENDINGS,
    "output.trainer": TRAINERS,
    "output.format": FORMATS,
    "output.compression": [name for each in FORMATS.values() for name in each.compressions],
}


def signature(function):
    """Without types, which may be spelled in other ways."""
    given = inspect.signature(function).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in given if each.name != "self"])


def attributes(kind):
    """Those that packline adds to a class or its instances, beyond what Airflow or pydantic define."""
    ours, inherited = set(), set()
    for each in kind.__mro__:
        if each.__module__.startswith("packline."):
            ours |= {*vars(each), *inspect.get_annotations(each)}
            ours |= set(re.findall(r"self\.(\w+)(?:: .*)? = ", inspect.getsource(each)))
        else:
            inherited |= set(vars(each))
    return sorted(name for name in ours - inherited if name[0] != "_" or name in ("__iter__", "__len__"))


def python_lines(name, thing):
    if not callable(thing):
        yield f"{name} = {thing!r}"
    elif not inspect.isclass(thing):
        yield f"{name}{signature(thing)}"
    elif issubclass(thing, Exception):
        yield f"{name} is a kind of {thing.__base__.__name__}"
    else:
        is_record = issubclass(thing, msgspec.Struct | tuple)
        yield f"{name}{signature(thing if is_record else thing.__init__)}"
        if fields := getattr(thing, "template_fields", None):
            yield f"{name} renders {', '.join(fields)}"
        for each in attributes(thing):
            value = getattr(thing, each, None)
            yield f"{name}.{each}{signature(value) if callable(value) else ''}"


def command_lines():
    [commands] = (each for each in cli.parser()._actions if isinstance(each, argparse._SubParsersAction))
    for command, parser in commands.choices.items():
        for each in parser._actions[1:]:  # the first is --help
            value = "" if each.nargs == 0 or not each.option_strings else " VALUE"
            default = " (needed)" if each.required else f" = {each.default!r}"
            yield f"packline {command} {' | '.join(each.option_strings) or each.metavar}{value}{default}"


def nested(kind):
    return [kind, *(inner for each in get_args(kind) for inner in nested(each))]


def recipe_lines(model, prefix=""):
    for name, field in model.model_fields.items():
        key, kinds = prefix + (field.alias or name), nested(field.annotation)
        if sections := [each for each in kinds if isinstance(each, type(BaseModel))]:
            yield from recipe_lines(sections[0], f"{key}.")
            continue
        literals = [choice for each in kinds if get_origin(each) is Literal for choice in get_args(each)]
        choices = " | ".join(sorted(TABLES.get(key, literals)))
        default = " (needed)" if field.is_required() else f" = {field.default!r}"
        yield f"recipe {key}{default}" + (f", of {choices}" if choices else "")


def plugin_lines():
    """Of a plugin's classes, only the attributes that the docs name are public."""
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", PAGES["plugins.md"].read_text()))))
    for name in packline.plugins.__all__:
        own, *attributes = python_lines(f"packline.plugins.{name}", getattr(packline.plugins, name))
        yield (
            own if name not in ("FileSpec", "RowSpec", "Rows", "Samples") else own.partition("(")[0]
        )  # given to it
        yield from (line for line in attributes if line.partition("(")[0].rpartition(".")[2] in named)


def surface():
    for module in (packline, packline.airflow):
        for name in module.__all__:
            yield from python_lines(f"{module.__name__}.{name}", getattr(module, name))
    yield from plugin_lines()
    yield from (f"the result of run has {name}" for name in attributes(Result))
    yield from (f"each file from export has {name}" for name in attributes(ExportedFile))
    yield from (f"route {view['href']}" for view in packline.airflow.PacklinePlugin.external_views)
    yield from command_lines()
    yield from recipe_lines(packline.Recipe)


def test_what_is_public_stays_as_it_was_released():
    assert sorted(surface()) == sorted(Path(__file__).with_name("public.txt").read_text().splitlines())
