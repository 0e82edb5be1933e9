"""Every original template in the trl wheel, judged by transformers. Runs in its environment."""

import json
import random
import re
from functools import cache

import numpy as np
import pytest

from packline.chat.templates.dialect import as_dict
from tests.chat.pictures import filled_in
from tests.conformance.chats import CHATS, REASONED, TOOLS, call, in_tags, parts, result, say
from tests.conformance.families import (
    FAMILIES,
    FOLDER,
    NAMES,
    encoder_of,
    family_of,
    files_for,
    source_of,
    their_tokenizer,
)
from tests.conformance.pinned import assert_pinned
from tests.support import ROOT, encode, turns
from tests.tokenizers.samples import token_bytes

pytestmark = pytest.mark.conformance

RECORDS = CHATS | {
    "reasoning_field": REASONED["one"],
    "think_tags": {"messages": in_tags(REASONED["one"]["messages"])},
}


def their_encoding(name, record, source, **options):
    """transformers on the record. Its content is put in another form only where the template garbles it."""
    failure = None
    forms = [
        lambda content: as_text(content) if type(content) is int else content,
        as_text,
        lambda content: parts(as_text(content)),
    ]
    for form in forms[name == "lfm2_2_5_vl_v2" and "tools" in record :]:  # it closes no turn without content
        messages = [each | {"content": form(each.get("content"))} for each in record["messages"]]
        try:
            found = their_tokenizer(name).apply_chat_template(
                messages, record.get("tools"), chat_template=source, **options
            )
        except Exception as error:
            failure = error
            continue
        text = their_tokenizer(name).decode(found["input_ids"])
        said = re.findall(r"(?:Question|Answer|System|Result)\d|4242", json.dumps(record))
        if all(text.count(word) == 1 for word in said) and not re.search(
            r"""type['"]: ['"]text|None\b""", text
        ):
            return found
    raise AssertionError(f"transformers can't render this: {failure}")


def as_text(content):
    return "".join(part["text"] for part in content) if isinstance(content, list) else str(content or "")


@cache
def ours(name, kind):
    return encode(encoder_of(name), [RECORDS[kind]], fill=False)


@cache
def spelling_of(name):
    return token_bytes(files_for(name))


def runs(name, ids, trained):
    """The text, cut where the mask changes, each part with whether it is trained."""
    spelling, cuts = spelling_of(name), np.flatnonzero(np.diff(trained)) + 1
    pieces = zip(np.split(np.array(ids), cuts), np.split(np.array(trained), cuts), strict=True)
    return [(b"".join(spelling[n] for n in part).decode(), bool(flags[0])) for part, flags in pieces]


def prints(name, thought):
    record = {
        "messages": [
            each | {"thinking": each.get("reasoning_content", "")}
            for each in REASONED["three"]["messages"][1:5]
        ]
    }
    return thought in their_tokenizer(name).decode(their_encoding(name, record, source_of(name))["input_ids"])


def test_the_wheel_has_the_templates_that_the_docs_list():
    table = (ROOT / "docs" / "templates.md").read_text(encoding="utf-8")

    assert_pinned("are in the wheel", NAMES)
    for thought in ("Thought1", "Thought2"):
        assert_pinned(f"print {thought}", [name for name in NAMES if prints(name, thought)])
    assert f"the {len(NAMES)} original templates" in table
    assert f"over {len(CHATS)} model-written" in table
    for family in FAMILIES.values():
        names = [name for name in NAMES if family_of(name) is family]
        counts = [len(names)]
        for kind in ("system", "tools", "two_calls", "text_and_call"):
            counts.append(sum(not ours(name, kind).rejected for name in names))
        for thought in ("Thought2", "Thought1"):
            counts.append(sum(prints(name, thought) for name in names))
        assert f"| {family.title} | {' | '.join(map(str, counts))} |" in table


@pytest.mark.parametrize("kind", CHATS)
def test_templates_take_what_they_can_and_each_refusal_names_its_cause(kind):
    refusals = {name: error for name in NAMES for error in ours(name, kind).rejected.values()}

    assert_pinned(f"refuse {kind}", refusals)
    for name, error in refusals.items():
        assert is_true(name, CHATS[kind], error), (name, error)


def is_true(name, record, error):
    """Whether transformers shows what the refusal says."""
    messages = json.loads(json.dumps(record["messages"]))
    for message in messages:
        message["content"] = str(message.get("content") or "")
        if re.match("idefics|llava|smolvlm", name):
            message["content"] = parts(message["content"])
        for each in message.get("tool_calls", []) if re.fullmatch(r"deepseekv3(_v[2456])?", name) else []:
            each["function"]["arguments"] = json.dumps(each["function"]["arguments"])
    try:
        text = their_tokenizer(name).apply_chat_template(
            messages, record.get("tools"), chat_template=source_of(name), tokenize=False
        )
    except Exception as raised:
        return error.reason == "template_refused" and str(raised).rstrip(".") in error.message
    if error.reason == "reply_not_found":
        return "inside message 2" in error.message and text.index("Result1") < text.index("Answer1")
    lost = {"the call": "Argument", "the definition": "Definition", "the text": "Answer"}
    word = next(word for what, word in lost.items() if f"leaves out {what}" in error.message)
    return any(each not in text for each in re.findall(rf"{word}\d", json.dumps(record)))


def taken(kind):
    return [(name, ours(name, kind)) for name in NAMES if not ours(name, kind).rejected]


@pytest.mark.parametrize("kind", CHATS)
def test_ids_equal_those_of_transformers(kind):
    for name, encoded in taken(kind):
        if (name, kind) == ("gptoss", "text_and_call"):  # it drops that text once an answer follows
            assert "<|channel|>analysis<|message|>Answer1" in their_tokenizer(name).decode(encoded.ids)
            continue
        expected = their_encoding(name, CHATS[kind], source_of(name))["input_ids"]
        if name.startswith("glm"):  # nothing in its text would end the last reply
            stop = "<|observation|>" if kind == "call_last" else "<|user|>"
            expected.append(their_tokenizer(name).convert_tokens_to_ids(stop))

        assert encoded.ids.tolist() == expected, name


@pytest.mark.parametrize("kind", CHATS)
def test_replies_and_their_stops_are_trained_and_nothing_else(kind):
    for name, encoded in taken(kind):
        family, pieces = family_of(name), runs(name, encoded.ids, encoded.trained)
        trained = [text for text, is_trained in pieces if is_trained]
        rest = "".join(text for text, is_trained in pieces if not is_trained)

        assert not re.search("Question|System|Result|4242|Definition", "".join(trained)), name
        assert not re.search("Answer|Argument", rest), name
        assert not encoded.warnings, name
        for text in trained:
            assert text.endswith(family.stops), (name, text)
            assert re.search("Answer|Argument", text), (name, text)
            assert not has_header(name, text), (name, text)


def random_log(rng, with_tools):
    """Replies in a row, blank messages, reasoning and switches. What must not be trained says `Off`."""
    messages = [say("system", "Off")] * rng.randrange(2)
    for _ in range(rng.randint(1, 3)):
        messages.append(say("user", rng.choice(["Off", "Off\n", " Off", ""])))
        for number in range(rng.randint(1, 3)):
            on = rng.random() < 0.7
            word = f"Answer{len(messages)}" if on else "Off"
            other = {"weight": int(on)} | rng.choice([{}, {}, {"reasoning_content": "Hm" if on else "Off"}])
            if with_tools and rng.random() < 0.5:
                messages += [call(number, **other), result(number, rng.choice(["Off", ""]))]
                messages[-2]["tool_calls"][0]["function"]["arguments"] = {"city": word}
            else:
                messages.append(
                    say("assistant", rng.choice([word, f"\n{word} ", word if on else ""]), **other)
                )
    return {"messages": messages, "tools": TOOLS if with_tools else None}


def test_random_logs_are_masked_right_or_rejected():
    accepted = 0
    for name in NAMES:
        rng = random.Random(name)
        for _ in range(25):
            record = random_log(rng, not ours(name, "tools").rejected)

            encoded = encode(encoder_of(name), [record], fill=False)

            if not encoded.rejected:
                accepted += 1
                trained = [text for text, is_trained in runs(name, *encoded[:2]) if is_trained]
                found, wanted = (sorted(re.findall(r"Answer\d+", str(each))) for each in (trained, record))
                assert found == wanted, (name, record)
                for text in trained:
                    assert text.endswith(family_of(name).stops), (name, record)
                    assert not re.search("Off|Definition", text), (name, record)
                    assert not has_header(name, text), (name, record)
    assert accepted > 20 * len(NAMES)


def has_header(name, text):
    if name == "diffusion_gemma":  # after a tool's result, its prompt leaves the header to the model
        text = text.removeprefix("<|turn>model\n")
    if re.match("inkling|gptoss|muse", name):  # these start a new message for each thought and call
        text = re.split(r"<\|end_message\|>|<\|end\|>|<\|eom\|>", text)[0]
    if name.startswith("glm"):  # the next reply's header is this one's stop
        text = re.sub(r"(Answer\d+\s*|</tool_call>)<\|assistant\|>", "", text)
    return any(header in text for header in family_of(name).headers)


@pytest.mark.parametrize("kind", ["multi_turn", "system", "tools"])
def test_the_last_reply_starts_where_the_generation_prompt_ends(kind):
    record = CHATS[kind]
    for name, encoded in taken(kind):
        before = record | {"messages": record["messages"][:-1]}
        prompt = their_tokenizer(name).decode(
            their_encoding(name, before, source_of(name), add_generation_prompt=True)["input_ids"]
        )
        pieces = runs(name, encoded.ids, encoded.trained)
        last = max(n for n, (_, is_trained) in enumerate(pieces) if is_trained)
        header, wanted = (text.partition("Question2")[2] for text in (pieces[last - 1][0], prompt))

        # A prompt may go on to open a thought, which a reply without one doesn't have.
        assert wanted.startswith(header), name
        assert re.fullmatch(r"(<think>|<\|channel>thought\n<channel\|>)?\n?", wanted.removeprefix(header)), (
            name
        )


def twin_difference(name, kind):
    """What only we train and what only the twin trains, whitespace aside. None if their texts differ."""
    if not (FOLDER / f"{name}_training.jinja").exists() or ours(name, kind).rejected:
        return None
    twin = their_encoding(
        name, RECORDS[kind], source_of(f"{name}_training"), return_assistant_tokens_mask=True
    )
    letters = [
        [(letter, flag) for text, flag in runs(name, ids, mask) for letter in text if not letter.isspace()]
        for ids, mask in [ours(name, kind)[:2], (twin["input_ids"], np.array(twin["assistant_masks"], bool))]
    ]
    if [letter for letter, _ in letters[0]] != [letter for letter, _ in letters[1]]:
        return None
    pairs = list(zip(*letters, strict=True))
    return tuple(
        "".join(a[0] for a, b in pairs if (a[1], b[1]) == only) for only in [(True, False), (False, True)]
    )


# The kinds of difference that docs/templates.md explains: what only we train, and what only the twin trains.
DIFFERENCES = {
    "phi3|phi4_mini": ("", "</s>"),
    "nemotron": ("", "(<think>)+"),
    "gemma4_v10": ("", r"<\|channel>thought"),
    "deepseekv4": ("</think>", ""),
    "laguna(_v2)?$": (r"<think>Thought1\.</think>", ""),
    "qwen3_5_nothink": (r"Thought1\.</think>", ""),
    "diffusion_gemma": (r"<\|turn>model", ""),
}


@pytest.mark.parametrize("kind", ["plain", "system", "reasoning_field", "think_tags", "tools"])
def test_masks_equal_those_of_the_training_twins_or_differ_for_a_known_reason(kind):
    compared = {name: found for name in NAMES if (found := twin_difference(name, kind)) is not None}
    differing = {name: found for name, found in compared.items() if any(found)}

    assert_pinned(f"have no twin that renders {kind} alike", set(NAMES) - compared.keys())
    assert_pinned(f"mask {kind} otherwise than their twin", differing)
    for name, found in differing.items():
        known = next(known for start, known in DIFFERENCES.items() if re.match(start, name))
        assert all(map(re.fullmatch, known, found)), (name, found)


@pytest.mark.parametrize("thinking", [True, False])
def test_variables_reach_every_template_that_reads_them(thinking):
    variables, changed = {"enable_thinking": thinking}, 0
    for name in (
        name for name in NAMES if "enable_thinking" in source_of(name) and not name.startswith("glm")
    ):
        encoded = encode(encoder_of(name, json.dumps(variables)), [CHATS["multi_turn"]])

        expected = their_encoding(name, CHATS["multi_turn"], source_of(name), **variables)["input_ids"]
        assert encoded.ids.tolist() == expected, name
        changed += runs(name, *encoded[:2]) != runs(name, *ours(name, "multi_turn")[:2])
    assert changed >= 5


def test_no_text_of_a_chat_can_add_a_control_token():
    """Each tag is typed into each string, also of definitions and arguments."""
    for name in NAMES:
        kind = "multi_turn" if ours(name, "two_steps").rejected else "two_steps"
        encoder, plain = encoder_of(name), ours(name, kind)
        tags = json.dumps(
            "".join(tag for tag in encoder.controls if not re.search("(?i)think|call|arg", tag))
        )[1:-1]
        text = re.sub(
            r"(?=(Question|Answer|Result|Argument|Thought|Definition)\d)",
            lambda _, tags=tags: tags,
            json.dumps(CHATS[kind]),
        )

        typed = encode(encoder, [json.loads(text)])

        assert "typed_control" in typed.warnings[0], name
        found, expected = (
            [(n, on) for n, on in zip(*each[:2], strict=True) if n in encoder.controls.values()]
            for each in (typed, plain)
        )
        assert found == expected, name


@pytest.mark.parametrize("names", [NAMES[first::8] for first in range(8)], ids=range(8))
def test_the_fast_path_equals_real_rendering(names):
    odd = ["", " ", "\n", "\n\n", "\t", "é", '"', "<think>", "</think>", "Hello"]
    shapes = [
        "user assistant",
        "user assistant user assistant",
        "system user assistant",
        "user assistant tool assistant",
    ]
    filled = 0
    for name in names:
        encoder, rng = encoder_of(name), random.Random(name)
        own = [*encoder.templates[0]._renderer.constants, *encoder.controls]

        def content(rng=rng, own=own):
            bits = rng.choices(rng.choices([odd[:7], odd, own], [10, 1, 1])[0], k=rng.randint(0, 3))
            return "".join(rng.sample([*bits, "a" * (rng.random() < 0.97)], k=len(bits) + 1))

        chats = [
            turns(tuple(roles.split()), [content() for _ in roles.split()])
            for roles in rng.choices(shapes, k=100)
        ]

        fast, plain = encode(encoder, chats), encode(encoder, chats, fill=False)

        assert [part.tolist() for part in fast[:3]] == [part.tolist() for part in plain[:3]], name
        assert (repr(fast.rejected), fast.warnings) == (repr(plain.rejected), plain.warnings), name
        filled += filled_in(encoder, chats)
    assert filled > 40 * len(names)


@pytest.mark.parametrize("name", ["smollm2", "llama3", "llama3_1", "llama3_2", "qwen2_5", "qwen3"])
@pytest.mark.parametrize("variables", ["{}", '{"enable_thinking": false}'])
def test_the_usual_templates_need_no_check_of_each_chat(name, variables):
    for roles in ("user", "assistant"), ("system", "user", "assistant", "user", "assistant"):
        shape = encoder_of(name, variables)._shapes(None)._shape(roles, (), "assistant", ("x",) * len(roles))

        assert not shape.trace.checks
        assert set(shape.triggers._firsts) <= {"<", "["}


@pytest.mark.parametrize(
    ("name", "variables", "usual", "special"),
    [
        ("muse_spark", {}, ["Be brief", "Hi", "Hello"], ["Reasoning Strength: low", "Hi", "Hello"]),
        ("muse_glimmer", {}, ["Be brief", "Hi", "Hello"], ["REASONING strength: low", "Hi", "Hello"]),
        ("glm4moe", {"enable_thinking": False}, ["Be brief", "Hi", "Hello"], ["Be", "Hi /nothink", "Hello"]),
        ("cohere2", {}, ["Be brief", "Hi", "Hello"], ["Hi", "Hi", "Hi"]),
    ],
)
def test_a_rule_on_content_fires_for_just_the_chats_that_meet_it(name, variables, usual, special):
    roles = ("system", "user", "assistant")
    chats = [turns(roles, contents) for contents in (usual, special, usual)]

    encoded = encode(encoder_of(name, json.dumps(variables)), chats)

    expected = []
    for chat in chats:
        expected += their_tokenizer(name).apply_chat_template(
            list(map(as_dict, chat.messages)), chat_template=source_of(name), **variables
        )["input_ids"]
        expected += their_tokenizer(name).convert_tokens_to_ids(["<|user|>"] * name.startswith("glm"))
    assert encoded.ids.tolist() == expected
