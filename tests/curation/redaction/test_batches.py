"""Redaction covers every string of a record, and treats each record by itself."""

import subprocess
import sys

from packline.curation.redaction import KINDS, redact_examples
from packline.model.example import Example, Message, ToolCall
from packline.model.example_batch import EXAMPLES, batch_of, examples_of


def trace(emails, phone, secret, card):
    """A pair with a value in each field. The addresses are used in reading order."""
    email = iter(emails).__next__
    prompt = [
        Message("user", parts=[f"I am {email()}.", f"Call me at {phone}."], other_keys={"name": email()}),
        Message(
            "assistant",
            reasoning=f"Ask {email()}",
            content=f"Asking {email()}",
            tool_calls=[ToolCall("send", {email(): 1, "password": secret}, "call_Ab3dEf9Hk2LmNp4QrSt6UvWx")],
        ),
        Message("tool", result={"from": f"\n{email()}", "n": card}),
    ]
    return Example(
        [*prompt, Message("assistant", f"Use {secret}, {email()}")],
        [*prompt, Message("assistant", f"{phone} {email()}")],
        tools=f'[{{"description": "{email()}"}}]',
        variables=f'{{"user": "{email()}"}}',
        truth=f'"{email()}"',
        id=f'"{email()}"',
        kept=f'{{"by": "{email()}"}}',
        split="a@x.com",
        split_key="b@x.com",
    )


TRACE = trace([f"user{n}@example.com" for n in range(13)], "5552671", "hunter22", 4111111111111111)
REDACTED = trace([f"<EMAIL_{n + 1}>" for n in range(13)], "<PHONE_1>", "<SECRET_1>", "<CARD_1>")
CLEAN = Example([Message("user", "Is 5552671 hunter22?"), Message("assistant", None)])


def test_every_field_is_redacted_and_no_record_affects_another():
    batch = batch_of([CLEAN, TRACE, Example.of_text("user5@example.com"), CLEAN])

    redacted, counts = redact_examples(batch, KINDS)

    redacted.validate(full=True)
    assert redacted.schema == EXAMPLES
    assert list(examples_of(redacted)) == [CLEAN, REDACTED, Example.of_text("<EMAIL_1>"), CLEAN]
    assert counts == {1: {"email": 13, "phone": 1, "secret": 1, "card": 1}, 2: {"email": 1}}
    assert redact_examples(redacted, KINDS) == (redacted, {})


def test_a_number_is_quoted_only_where_it_is_json():
    batch = batch_of([Example([Message("user", "4111111111111111")], id="4111111111111111")])

    (redacted,) = examples_of(redact_examples(batch, KINDS)[0])

    assert redacted == Example([Message("user", "<CARD_1>")], id='"<CARD_1>"')


def test_no_buffer_holds_an_original_even_from_outside_a_slice():
    batch = batch_of([TRACE, CLEAN, TRACE, TRACE])

    for start, length, expected in [(1, 0, []), (1, 1, [CLEAN]), (1, 2, [CLEAN, REDACTED])]:
        redacted, _ = redact_examples(batch.slice(start, length), KINDS)

        buffers = [each for column in redacted.columns for each in column.buffers() if each]
        assert b"example.com" not in b"".join(each.to_pybytes() for each in buffers)
        assert list(examples_of(redacted)) == expected


def test_the_import_loads_no_library():
    libraries = {"phonenumbers", "stdnum", "pyarrow"}
    code = f"import sys, packline.curation.redaction; print({libraries} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_value_is_found_wherever_a_messages_parts_are_cut():
    text = "Pay with 4111 1111 1111 1111 from 203.0.113.7, please"
    cuts = [(first, first + size) for first in range(1, 26) for size in (1, 3)]
    examples = [Example([Message("user", parts=[text[:a], text[a:b], text[b:]])]) for a, b in cuts]
    examples.append(Example([Message("user", parts=["Hello", "ann@example.com", "thanks"])]))

    *cut, glued = examples_of(redact_examples(batch_of(examples), KINDS)[0])

    assert {each.text for each in cut} == {"Pay with <CARD_1> from <IP_1>, please"}
    assert glued.messages[0].parts == ["Hello", "<EMAIL_1>", "thanks"]


def test_a_value_that_stands_alone_is_found_if_the_turn_before_asks_for_it():
    answers = {
        ("What is your phone number?", "4158672377"): "<PHONE_1>",
        ("Please give me a callback number. Thanks!", "Sure, it's 4158672377."): "Sure, it's <PHONE_1>.",
        ("And your password?", "Hunter$2291x"): "<SECRET_1>",
        ("What is your order number?", "4158672377"): "4158672377",
        ("Did you forget your password?", "Yes, yesterday"): "Yes, yesterday",
        ("Is that your phone?", "It cost 1299000"): "It cost 1299000",
        ("Hi", "- name: DB_PASSWORD\n  value: x7Gq2mPz"): "- name: DB_PASSWORD\n  value: <SECRET_1>",
        ("Hi", "caller_id=4158672317"): "caller_id=<PHONE_1>",
    }
    examples = [Example([Message("assistant", asked), Message("user", said)]) for asked, said in answers]

    redacted = examples_of(redact_examples(batch_of(examples), KINDS)[0])

    assert [each.messages[1].content for each in redacted] == list(answers.values())
