"""Blocks that show what packline makes, compared with the real thing."""

import json
import re
from pathlib import Path

import numpy as np

import packline
from packline.model.example import Kind
from packline.model.rows import Rows
from packline.pipeline import STAGES
from packline.sources.schemas import read_record
from packline.trainers import trainer_in_format
from packline.trainers.base import RowSpec, one_place_earlier
from tests.chat.pictures import drawn
from tests.conformance.families import NAMES, encoder_of, files_for
from tests.media.pictures import save
from tests.support import ROOT, encode, from_tokens, need, read_all, read_lines, write_lines
from tests.tokenizers.samples import token_bytes

_PADDING = ord(".")


def _columns(trainer, samples, length, pairs=False):
    """Of one row. Each letter is a token, and capitals are trained."""
    letters = "".join(samples)
    ids, trained = list(map(ord, letters)), list(map(str.isupper, letters))
    row = from_tokens(ids, trained, list(map(len, samples)), Kind.PAIR if pairs else Kind.CHAT)
    spec = RowSpec(length, not pairs, _PADDING, 2)
    return (
        trainer_in_format(trainer, None, "preference" if pairs else "sft")
        .encode(Rows(row, np.zeros(2, int)), spec)
        .to_pylist()[0]
    )


def _compare(text, columns):
    shown = dict(re.split(r"  +", line) for line in text.replace(" |", "").splitlines())
    assert shown.keys() == columns.keys()
    for name, values in columns.items():
        spelled = " ".join("-" if n == -100 else chr(n) if n >= _PADDING else str(n) for n in values)
        assert re.fullmatch(re.escape(shown[name]).replace("…", ".*"), spelled), f"{name} is {spelled}"


def row(trainer, *samples, pairs=False):
    return lambda _, text: _compare(text, _columns(trainer, samples, 7, pairs))


def shifted_row(_, text):
    ids, labels, *_ = _columns("generic", ["aBCD", "eF"], 6).values()
    shifted = one_place_earlier(np.array([labels]))[0]
    _compare(text, {"input_ids": ids, "labels": labels, "with shift_labels": shifted})


def remember_chat(work, text):
    work.names["chat"] = json.loads(text)


def samples_under(template):
    def check(work, text):
        need(NAMES, "the trl wheel's templates, which `make test-slow` fetches")
        encoded, spelling = (
            encode(encoder_of(template), [work.names["chat"]]),
            token_bytes(files_for(template)),
        )
        cuts = np.cumsum(encoded.lengths)[:-1]
        samples = zip(np.split(encoded.ids, cuts), np.split(encoded.trained, cuts), strict=True)

        for shown, (ids, trained) in zip(re.split("── .*\n", text)[1:], samples, strict=True):
            real = drawn(ids, trained, spelling).replace("«", "⟦").replace("»", "⟧").strip()
            pattern = re.escape(shown.strip().replace("\n<|start|>", "<|start|>")).replace("…", ".*")
            assert re.fullmatch(pattern, real, re.DOTALL), real

    return check


def _names(text):
    """Those in the left-hand column, which ends at a word that is no file or folder."""
    lines = (
        re.match(r"(?:\s*(?:runs/<run id>/|\S*(?:/|\.\w+))(?=\s|$))*", line)[0] for line in text.splitlines()
    )
    return {name for line in lines for name in re.split(r"\s\s+", line.strip()) if name}


def output_folder(work, text):
    files = (work.folder / "out" / "example").rglob("[!.]*.*")

    assert {Path(name).name for name in _names(text) if name[-1] != "/"} == {file.name for file in files}


def source_folder(_, text):
    modules = [*ROOT.glob("src/packline/[!_]*.py"), *ROOT.glob("src/packline/*/__init__.py")]

    assert _names(text) == {
        f"{each.parent.name}/" if each.stem == "__init__" else each.name for each in modules
    }


def stages(_, text):
    assert text.strip().split(" → ") == list(STAGES)


def blend(work, text):
    real = Path(work.result.output, "blend-train.txt").read_text()

    assert text.split()[1::2] == real.split()[1::2]


def tool_chat(_, text):
    chat = read_record(json.loads(text))

    assert (chat.roles, bool(chat.tools)) == (("user", "assistant", "tool", "assistant"), True)


def reject(_, text):
    shown, [real] = json.loads(text), read_lines(packline.run("recipes/example.yaml").rejects)

    assert real["message"].startswith(shown["message"].removesuffix("…"))
    assert shown == real | {"file": shown["file"], "message": shown["message"]}


def share(work, text):
    assert json.loads(text).keys() == json.loads(Path(work.result.manifest).read_text())["mix"][0].keys()


def reader_state(work, text):
    assert json.loads(text) | {"fingerprint": work.result.fingerprint} == work.names["state"]


def unused_story(work, text):
    [reject] = read_all([json.loads(text)])[1]

    assert all(
        f"`{line}`" in reject.error.message
        for line in ("columns: {prompt: [story, question]}", "ignore: [story]")
    )
    assert read_all([json.loads(text)], ignore=["story"])[2] == ["level", "story"]


def with_its_photo(work, text):
    save(work.folder / "photos" / "pear.jpg", 640, 480)
    write_lines(work.folder / "photos" / "chats.jsonl", [json.loads(text)])
