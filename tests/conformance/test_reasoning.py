"""Chats with reasoning under every original template, judged by transformers' prompts."""

import base64
import json
import re
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest

from packline.chat.encoder import Encoder
from packline.chat.settings import Settings
from packline.tokenizers import PRESETS
from packline.tokenizers.files.locate import read_tokenizer
from packline.tokenizers.tiktoken_ranks import Preset, rank_files
from tests.conformance.chats import REASONED, in_tags, parts
from tests.conformance.families import NAMES, encoder_of, family_of, source_of, their_tokenizer
from tests.conformance.pinned import assert_pinned
from tests.support import MATERIAL, ROOT, encode

pytestmark = pytest.mark.conformance

THINKING_ON = json.dumps({"enable_thinking": True, "thinking": True})
EMPTY_THOUGHT = re.compile(r"(<think>\s*|<\|channel>thought\s*)?(</think>|<channel\|>)\s*$")


class Model(NamedTuple):
    name: str  # of the template
    encoder: Encoder
    encode: Callable  # the reference tokenizer's
    decode: Callable
    variables: dict

    def text(self, messages, tools, *, prompt=False):
        """transformers' rendering, with the messages in the forms that this template reads."""
        given = json.loads(json.dumps(messages))
        for message in given:
            if "reasoning_content" in message:
                message["thinking"] = message["reasoning_content"]
            if re.match("idefics|llava|smolvlm", self.name):
                message["content"] = parts(message.get("content", ""))
            for each in (
                message.get("tool_calls", []) if re.fullmatch(r"deepseekv3(_v[2456])?", self.name) else []
            ):
                each["function"]["arguments"] = json.dumps(each["function"]["arguments"])
        return their_tokenizer(self.name).apply_chat_template(
            given,
            tools,
            chat_template=source_of(self.name),
            tokenize=False,
            add_generation_prompt=prompt,
            **self.variables,
        )


def stand_in(name, variables, split_turns):
    theirs = their_tokenizer(name)
    return Model(
        name,
        encoder_of(name, variables, split_turns),
        lambda text: theirs.encode(text, add_special_tokens=False),
        theirs.decode,
        json.loads(variables),
    )


def trained_runs(encoded):
    """For each run of trained tokens: its sample's number, the ids before it, and its own ids."""
    edges = [0, *np.cumsum(encoded.lengths).tolist()]
    for number, (first, last) in enumerate(pairwise(edges)):
        ids = encoded.ids[first:last].tolist()
        changes = np.flatnonzero(np.diff(encoded.trained[first:last], prepend=False, append=False)).tolist()
        for start, end in zip(changes[::2], changes[1::2], strict=True):
            yield number, ids[:start], ids[start:end]


def without_empty_text(messages):
    """A call that had only its thought as text has no content once the tags are taken out."""
    return [
        {key: value for key, value in each.items() if value or "reasoning_content" not in each}
        for each in messages
    ]


def check(model, record, *, as_tags):
    """Check one chat. Returns its number of samples, and the thoughts that are trained."""
    plain, tools = record["messages"], record.get("tools")
    messages = in_tags(plain) if as_tags else plain
    encoded = encode(model.encoder, [record | {"messages": messages}])
    if encoded.rejected:
        assert tools or plain[0]["role"] == "system", (model.name, encoded.rejected)
        return 0, set()
    # Tags that mean nothing to a template are given to it as the field.
    forms = [messages, without_empty_text(plain) if model.name == "inkling" else plain][: 1 + as_tags]
    ids, replies = encoded.ids.tolist(), [n for n, each in enumerate(plain) if each["role"] == "assistant"]
    is_glm = model.name.startswith("glm")  # nothing in its text would end the last reply
    is_whole = any(ids[: len(ids) - is_glm] == model.encode(model.text(each, tools)) for each in forms)
    is_always = model.encoder._settings.split_turns == "always"
    runs, thoughts = list(trained_runs(encoded)), set()

    assert len(runs) == len(replies), model.name
    for index, (_, before, own) in zip(replies, runs, strict=True):
        reply, text = plain[index], model.decode(own)
        said = re.findall(r"(?:Answer|Argument)\d+", json.dumps(reply))
        thought = re.findall(r"Thought\d+", json.dumps(reply))
        found = re.findall(r"(?:Question|System|Result|Thought|Answer|Argument)\d+", text)
        is_printable = any(f"{each}." in model.text(plain[: index + 1], tools) for each in thought)
        assert found == thought + said or (found == said and not is_printable), (model.name, index, text)
        assert text.endswith(family_of(model.name).stops), (model.name, text)
        thoughts.update(set(found) & set(thought))
        if is_always or not is_whole:
            prompts = [model.text(form[:index], tools, prompt=True) for form in forms]
            assert any(follows(model, each, before, own, found[0] in thought) for each in prompts), (
                model.name,
                index,
                model.decode(before)[-200:],
                prompts[0][-200:],
            )
    wanted = set(re.findall(r"Thought\d+", json.dumps(plain)))
    assert bool(encoded.warnings) == (thoughts != wanted), model.name
    return len(encoded.lengths), thoughts


def follows(model, prompt, before, own, has_thought):
    ids = model.encode(prompt)
    if before == ids:
        return True
    if has_thought and (empty := EMPTY_THOUGHT.search(prompt)):  # thinking is off, and the reply thinks
        return empty.start() <= len(model.decode(before)) and prompt.startswith(model.decode(before))
    # One token may cover the prompt's last whitespace and the reply's first.
    return (
        before == ids[:-1] and model.decode(ids[-1:]).isspace() and model.decode(own).startswith(prompt[-1])
    )


@pytest.mark.parametrize("split_turns", ["auto", "always"])
@pytest.mark.parametrize("names", [NAMES[first::6] for first in range(6)], ids=range(6))
def test_each_reply_is_trained_once_with_its_reasoning_after_its_real_prompt(names, split_turns):
    for name in names:
        reads_switch = re.search(r"enable_thinking|\bthinking is", source_of(name))
        for variables in ["{}", THINKING_ON] if reads_switch else ["{}"]:
            model = stand_in(name, variables, split_turns)
            for kind, record in REASONED.items():
                for as_tags in (False, True) if split_turns == "auto" and kind != "long_trace" else [False]:
                    check(model, record, as_tags=as_tags)


def test_the_docs_count_the_templates_that_split_and_that_train_all_reasoning():
    found = {
        variables: {
            name: check(stand_in(name, variables, "auto"), REASONED["three"], as_tags=False) for name in NAMES
        }
        for variables in ("{}", THINKING_ON)
    }
    split = [name for name, (samples, _) in found["{}"].items() if samples > 1]
    usually, with_switch = ({name for name in NAMES if len(each[name][1]) == 3} for each in found.values())
    page = " ".join((ROOT / "docs" / "reasoning.md").read_text(encoding="utf-8").split())

    assert_pinned("split three reasoned replies", split)
    assert_pinned("train three thoughts", usually)
    assert_pinned("train three thoughts only with thinking on", with_switch - usually)
    assert f"With {len(usually)} of the {len(NAMES)} templates, all the reasoning" in page
    assert f"{len(split)} of the {len(usually)} split" in page
    assert f"Another {len(with_switch - usually)} have thinking off" in page


def test_think_tags_give_what_the_field_gives_wherever_the_field_is_trained():
    for name in NAMES:
        model = stand_in(name, "{}", "auto")
        for record in (REASONED["three"], REASONED["two_traces"]):
            as_field, as_tags = (
                encode(model.encoder, [record | {"messages": form}])
                for form in (without_empty_text(record["messages"]), in_tags(record["messages"]))
            )
            if not (as_field.rejected or as_field.warnings):
                texts = [
                    ["".join(model.decode(own).split()) for *_, own in trained_runs(each)]
                    for each in (as_field, as_tags)
                ]
                # OLMo's template keeps tags in earlier turns, where its replies end with another token.
                assert texts[0] == texts[1] or name.startswith("olmo3_think"), name


def with_ranks(ranks, pattern, tags, named):
    import tiktoken

    specials = {tag: len(ranks) + n for n, tag in enumerate(tags)}
    theirs = tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens=specials)
    data = b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items())
    files = rank_files(data, Preset(pattern, specials))
    files.named.update(named)
    return files, lambda text: theirs.encode(text, allowed_special="all"), theirs.decode


@cache
def llama_3():
    lines = (MATERIAL / "llama_models" / "llama3" / "tokenizer.model").read_bytes().splitlines()
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, lines)}
    tags = ["begin_of_text", "start_header_id", "end_header_id", "eom_id", "eot_id", "python_tag"]
    named = {"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>"}
    return (*with_ranks(ranks, PRESETS["yizhao"].pattern, [f"<|{tag}|>" for tag in tags], named), named)


@cache
def tekken():
    spec = json.loads((MATERIAL / "mistral_common" / "data" / "tekken_240911.json").read_bytes())
    size = spec["config"]["default_vocab_size"] - spec["config"]["default_num_special_tokens"]
    ranks = {base64.b64decode(each["token_bytes"]): each["rank"] for each in spec["vocab"][:size]}
    tags = ["<s>", "</s>", *sorted(set(re.findall(r"\[/?[A-Z_]+\]", source_of("mistral_medium_3_5"))))]
    named = {"bos_token": "<s>", "eos_token": "</s>"}
    return (*with_ranks(ranks, spec["config"]["pattern"], tags, named), named)


@cache
def mistral_7b():
    import sentencepiece

    path = MATERIAL / "mistral_common" / "data" / "tokenizer.model.v1"
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(path))

    def their_encode(text):
        """As mistral-common does, encode each piece alone. SentencePiece adds the space before it."""
        tags = {"<s>": theirs.bos_id(), "</s>": theirs.eos_id()}
        pieces = [each.removeprefix(" ") for each in re.split("(</?s>)", text)]
        return [n for each in pieces for n in ([tags[each]] if each in tags else theirs.encode(each))]

    def their_decode(ids):
        return "".join(theirs.id_to_piece(ids)).replace("▁", " ").replace("<0x0A>", "\n")

    return read_tokenizer(str(path), path.parent, None), their_encode, their_decode, {}


@pytest.mark.parametrize(
    ("name", "vocabulary", "samples_if_always", "thoughts"),
    [("llama3_1", llama_3, 1, 0), ("mistral_medium_3_5", tekken, 1, 3), ("mistral_v2", mistral_7b, 1, 0)],
)
def test_real_vocabularies_give_the_same(name, vocabulary, samples_if_always, thoughts):
    files, their_encode, their_decode, named = vocabulary()
    for split_turns in ("auto", "always"):
        encoder = Encoder(files, Settings(source_of(name), split_turns=split_turns))
        model = Model(name, encoder, their_encode, their_decode, named)

        found = {kind: check(model, record, as_tags=False) for kind, record in REASONED.items()}

        assert found["three"][0] == (samples_if_always if split_turns == "always" else 1)
        assert len(found["three"][1]) == thoughts
        assert len(check(model, REASONED["three"], as_tags=True)[1]) == 3
