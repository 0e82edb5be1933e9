"""Documents, and prompts with completions under `chat.template: none`."""

import random

import pytest

from tests.chat.pictures import encoder_for, picture, spellings
from tests.support import WORDS, chat, encode, turns
from tests.tokenizers.samples import LAYOUTS


def test_a_document_is_trained_from_after_its_start_token_through_its_end_token():
    assert picture("the chain", layout="control_pieces") == "<s>« the chain</s>»"
    assert picture("the chain", train_on="last") == "«the chain</s>»"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_document_cannot_type_a_control_token(layout):
    encoder = encoder_for("plain", layout)
    controls = list(encoder.controls)

    encoded = encode(
        encoder, ["so", "so" + "".join(controls), turns(("user", "assistant"), ["Q", "A"]), "so"]
    )

    first, typed, _, last = (
        encoded.ids[end - n : end].tolist()
        for n, end in zip(encoded.lengths, encoded.lengths.cumsum(), strict=True)
    )
    start = encoder.named.start_ids
    assert first == last == [*start, *encoder.tokenizer.encode(["so"])[0], encoder.named.end_id]
    assert not set(typed[len(start) : -1]) & set(encoder.controls.values())
    assert b"".join(spellings(layout)[n] for n in typed[len(start) : -1]).decode().strip() == "so" + "".join(
        controls
    )
    assert list(encoded.warnings) == [1]


def test_a_raw_completion_and_its_end_token_are_trained():
    record = {"prompt": "Q: 2+2\nA:", "completion": " 4"}

    assert picture(record, "none") == "Q: 2+2\nA:« 4</s>»"
    assert picture(record, "none", train_on="all") == "«Q: 2+2\nA: 4</s>»"
    assert picture(record | {"prompt": ""}, "none") == "« 4</s>»"
    assert picture(record | {"completion": " "}, "none") == "empty_reply"
    assert picture(chat("Q", "A", "Q", "A"), "none") == "template_refused"


@pytest.mark.parametrize("layout", ["byte_level", "unigram_json", "control_pieces"])
def test_a_raw_token_is_trained_just_when_it_holds_a_byte_of_the_completion(layout):
    rng, encoder = random.Random(0), encoder_for("none", layout)
    for _ in range(200):
        prompt, completion = ("".join(rng.choices([*WORDS, " ", "</s>"], k=rng.randint(0, 5))) for _ in "pc")
        prompt, completion = "so" + prompt, completion + "so"

        ids, trained, *_ = encode(encoder, [turns(("user", "assistant"), [prompt, completion])])

        pieces = [spellings(layout)[n] for n in ids[trained]]
        assert b"".join(pieces).endswith(f"{completion}</s>".encode())
        assert len(b"".join(pieces[1:])) < len(f"{completion}</s>".encode())
        assert ids.tolist().count(encoder.named.end_id) == 1
