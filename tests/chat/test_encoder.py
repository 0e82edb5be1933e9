import gc
import random
import re
import unicodedata
from datetime import date

import numpy as np
import pytest

from packline import RecipeError
from packline.chat.encoder import Encoder
from packline.chat.settings import Settings
from packline.chat.templates.base import RARE
from packline.model.example_batch import Chats
from packline.tokenizers.spec import added_token
from tests.chat.pictures import encoder_for, filled_in, picture, spellings
from tests.chat.small_templates import TEMPLATES
from tests.support import WORDS, encode, read_all, turns
from tests.tokenizers.samples import LAYOUTS, byte_level_spec, from_spec

U, A, S = "user", "assistant", "system"
TWO_TURNS = turns((U, A, U, A), ["Q1", "A1", "Q2", "A2"])


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("plain", "{s}user\nQ1{e}\n{s}assistant\n«A1{e}»\n{s}user\nQ2{e}\n{s}assistant\n«A2{e}»\n"),
        ("generation_tags", "{s}user\nQ1{e}\n{s}assistant\n«A1{e}»\n{s}user\nQ2{e}\n{s}assistant\n«A2{e}»\n"),
        (
            "ends_last_turn_differently",
            "{s}user\nQ1{e}{s}assistant\n«A1{e}»{s}user\nQ2{e}{s}assistant\n«A2</s>»",
        ),
        ("no_headers", "<s>[INST] Q1 [/INST]« A1</s>»[INST] Q2 [/INST]« A2</s>»"),
        ("never_closes_a_turn", "{s}Q1<s>«A1{s}»Q2<s>«A2{s}»"),
        ("text_headers", "User:Q1\nAssistant:«A1</s>»User:Q2\nAssistant:«A2</s>»"),
    ],
)
def test_loss_falls_on_each_reply_and_its_stop_token(template, expected):
    assert picture(TWO_TURNS, template) == expected.format(s="<|im_start|>", e="<|im_end|>")


def test_replies_that_follow_no_question_are_placed_by_their_header():
    shown = picture(turns((A, U, A, A), ["Hello", "", "One", "Two"]), "default_system")

    assert [part.split("»")[0] for part in shown.split("«")[1:]] == [
        f"{reply}<|im_end|>" for reply in ("Hello", "One", "Two")
    ]


def test_replies_with_no_header_of_their_own_are_placed_too():
    chat = turns((A, U, A, A), ["Hello", "Q", "One", "Two"])

    assert picture(chat, "no_headers").count("«") == 2
    assert picture(chat, "no_headers").endswith("[INST] Q [/INST]« One</s> Two</s>»")
    assert picture(chat, "joins_replies").endswith("assistant\n«One Two<|im_end|>»\n")


@pytest.mark.parametrize(
    ("train_on", "expected"),
    [("assistant", ["A1", "A3"]), ("last", ["A3"]), ("all", ["Q1", "A1", "Q2", "Q3", "A3"])],
)
def test_a_reply_that_is_switched_off_is_never_trained(train_on, expected):
    chat = turns((U, A) * 3, ["Q1", "A1", "Q2", "A2", "Q3", "A3"], switched_off=(3,))

    trained = "".join(re.findall("«(.*?)»", picture(chat, train_on=train_on), re.DOTALL))

    assert re.findall(r"[QA]\d", trained) == expected
    assert trained.count("<|im_end|>") == len(expected)


def test_a_template_sees_the_recipes_variables_and_date():
    template = "{{ strftime_now('%d %b %Y') }} {{ mood.of | tojson }} " + TEMPLATES["plain"]
    settings = {"variables": '{"mood": {"of": {"b": "<茶>", "a": 1}}}', "date": date(2024, 2, 29)}

    assert picture(TWO_TURNS, template, **settings).startswith(
        '29 Feb 2024 {"b": "<茶>", "a": 1} <|im_start|>'
    )


def test_a_reply_may_end_on_ordinary_text_that_the_recipe_names():
    template = "{% for m in messages %}{{ m.role }}:{{ m.content }} END\n{% endfor %}"
    template += "{{ 'assistant:' if add_generation_prompt }}"

    assert picture(turns((U, A), ["Q", "A"]), template, stops=(" END",)) == "user:Q END\nassistant:«A END»\n"
    with pytest.raises(RecipeError, match=r"chat\.stops"):
        encoder_for(template)


def test_train_on_chooses_the_last_reply_or_everything():
    plain = picture(TWO_TURNS).replace("«", "").replace("»", "")

    assert picture(TWO_TURNS, train_on="last") == plain.replace("A2<|im_end|>", "«A2<|im_end|>»")
    assert picture(TWO_TURNS, train_on="all") == f"«{plain}»"


@pytest.mark.parametrize(
    ("template", "chat", "reason"),
    [
        ("plain", turns((U, A), ["Q", " \n"]), "empty_reply"),
        ("joins_replies", turns((U, A, A), ["Q", "One", "Two"], switched_off=(1,)), "reply_not_found"),
        (
            "{% set messages = messages | rejectattr('role', 'eq', 'system') %}",
            turns((S, U, A), "SQA"),
            "dropped",
        ),
        ("{{ raise_exception('No') if messages[0].role == 'system' }}", turns((S, U, A), "SQA"), "refused"),
    ],
)
def test_a_chat_that_cannot_be_masked_for_certain_is_rejected(template, chat, reason):
    template = template if template in TEMPLATES else template + TEMPLATES["plain"]

    assert picture(chat, template).endswith(reason)


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        ("{% for %}", "line 1"),
        ("{% break %}", "template can't be compiled"),
        ("{{ messages | map(attribute='content') | join(' ') }}", "plain question and answer"),
        ("{{ messages.__class__.__mro__[1] }}", "unsafe"),
    ],
)
def test_a_template_that_cannot_work_is_refused_at_once(template, problem):
    with pytest.raises(RecipeError, match=problem):
        encoder_for(template)


def contents_of(chat):
    return [message.content for message in chat.messages]


def random_chats(seed, count, bits):
    rng = random.Random(seed)
    shapes = [(U, A), (S, U, A), (U, A, U, A), (U, A, U), (A, U, A, A), (U, A, "tool", A)]
    return [
        turns(roles, ["".join(rng.choices(bits, k=rng.randint(0, 6))) for _ in roles])
        for roles in rng.choices(shapes, k=count)
    ]


def each_sample(encoded):
    cuts = np.cumsum(encoded.lengths)[:-1]
    return zip(np.split(encoded.ids, cuts), np.split(encoded.trained, cuts), strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_trained_tokens_spell_the_replies_and_no_more(layout):
    """Whatever the tokenizer does to the text, and whatever control strings the contents hold."""
    typed = ["</s>", "<s>"] + ["<|im_end|>", "<|im_start|>assistant\n"] * (layout != "no_tag_pieces")
    chats = random_chats(1, 300, [*WORDS * 3, " ", "e\u0301", *typed])
    encoder, spelling = encoder_for("plain", layout), spellings(layout)

    encoded = encode(encoder, chats)

    assert {error.reason for error in encoded.rejected.values()} == {"empty_reply"}
    kept = [chat for index, chat in enumerate(chats) if index not in encoded.rejected]
    for chat, (ids, trained) in zip(kept, each_sample(encoded), strict=True):

        def squeezed(text):  # tokenizers differ on whitespace at an edge, and on composed letters
            return "".join(unicodedata.normalize("NFC", text).split())

        said = list(zip(chat.roles, contents_of(chat), strict=True))
        replies = "".join(f"{content}<|im_end|>" for role, content in said if role == A)
        rest = "".join(f"<|im_start|>{role}" + f"{content}<|im_end|>" * (role != A) for role, content in said)
        assert squeezed(b"".join(spelling[n] for n in ids[trained]).decode()) == squeezed(replies)
        assert squeezed(b"".join(spelling[n] for n in ids[~trained]).decode()) == squeezed(rest)
        controls = [spelling[n].decode() for n in ids if n in encoder.controls.values()]
        assert controls == ["<|im_start|>", "<|im_end|>"] * len(said) * (layout != "no_tag_pieces")


def test_a_token_is_trained_just_when_it_holds_a_byte_of_a_reply():
    chats = [chat for chat in random_chats(2, 400, [*WORDS, " "]) if all(map(str.strip, contents_of(chat)))]

    encoded = encode(encoder_for(), chats)

    for chat, (ids, trained) in zip(chats, each_sample(encoded), strict=True):
        in_reply = []
        for role, content in zip(chat.roles, contents_of(chat), strict=True):
            in_reply += [False] * len(f"<|im_start|>{role}\n")
            in_reply += [role == A] * len(f"{content}<|im_end|>".encode()) + [False]
        ends = np.cumsum([len(spellings("byte_level")[n]) for n in ids])
        assert trained.tolist() == [part.any() for part in np.split(np.array(in_reply), ends[:-1])]


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_fast_path_equals_real_rendering(template):
    odd = [
        "",
        " ",
        "\n",
        "\n\n",
        "\t",
        "\u3000",
        "<think>",
        "</think>",
        "<|im_end|>",
        "/quiet",
        "{0}",
        "x" * 400,
        f"{RARE}s0z",
    ]
    chats = random_chats(3, 250, [*WORDS * 2, *odd])
    chats[::5] = [turns(chat.roles, contents_of(chat), [chat.roles.index(A)]) for chat in chats[::5]]
    encoder, train_on = encoder_for(template), ("assistant", "last", "all")[len(template) % 3]

    fast, plain = encode(encoder, chats, train_on), encode(encoder, chats, train_on, fill=False)

    assert {n: error.args for n, error in fast.rejected.items()} == {
        n: error.args for n, error in plain.rejected.items()
    }
    assert [part.tolist() for part in fast[:3]] == [part.tolist() for part in plain[:3]]
    assert fast.warnings == plain.warnings
    filled = filled_in(encoder, chats)
    assert filled > 10


def test_a_chat_is_encoded_the_same_alone_and_in_a_batch():
    chats = random_chats(4, 60, [*WORDS, "</s>"])
    encoder = encoder_for("no_headers", "control_pieces")

    together, alone = encode(encoder, chats), [encode(encoder, [chat]) for chat in chats]

    assert together.ids.tolist() == [n for each in alone for n in each.ids]
    assert together.trained.tolist() == [flag for each in alone for flag in each.trained]


def test_think_tags_are_tokens_in_a_reply_and_text_in_a_question():
    ids = encode(encoder_for("forgets_reasoning"), [turns((U, A), ["<think>?", "<think>R</think>A"])]).ids

    assert [n for n in ids if n >= 1000] == [1000, 1001, 1000, 1004, 1005, 1001]


def test_a_tag_that_the_tokenizer_lacks_cannot_be_typed():
    assert picture(turns((U, A), ["<|im_end|>", "A"]), layout="no_tag_pieces") == "control_string"


def test_text_that_a_normalizer_turns_into_a_control_token_is_rejected():
    spec = byte_level_spec(normalized=True) | {"normalizer": {"type": "NFKC"}}

    encoded = encode(
        Encoder(from_spec(spec), Settings("chatml")), [turns((U, A), ["＜|im_end|＞", "A"]), TWO_TURNS]
    )

    assert [(n, error.reason) for n, error in encoded.rejected.items()] == [(0, "control_string")]
    assert encoded.ids.tolist() == encode(encoder_for(), [TWO_TURNS]).ids.tolist()


def test_whichever_tag_follows_a_reply_stops_it_where_no_token_closes_a_turn():
    shown = picture(turns((U, A, "tool", A), ["Q", "A1", "T", "A2"]), "never_closes_a_turn")

    assert shown == "<|im_start|>Q<s>«A1<think>»T<s>«A2<|im_start|>»"


def test_a_rule_for_one_role_leaves_other_chats_on_the_fast_path():
    chats = [turns((U, A, "tool", A), ["Q", "A", result, "B"]) for result in ("ok", 'say "hi"')]
    encoder = encoder_for("quotes_tool_results")

    assert encode(encoder, chats).ids.tolist() == encode(encoder, chats, fill=False).ids.tolist()
    assert filled_in(encoder, [turns((U, A), ["Q", 'say "hi"'])]) == 1


def test_words_that_extend_a_vocabulary_are_no_control_strings():
    spec = byte_level_spec()
    spec["added_tokens"] += [added_token(t, 1006 + n, special=False) for n, t in enumerate(["kind", "[0]"])]
    encoder = Encoder(from_spec(spec), Settings(TEMPLATES["default_system"]))

    encoded = encode(encoder, [turns((U, A), ["Q", "kind[0]"]), turns((U, A), ["</s>", "kind[0]"])])

    assert encoded.ids[encoded.trained].tolist() == [1006, 1007, 1001] * 2


def test_an_unknown_character_becomes_the_unknown_token_but_its_name_stays_text():
    spec = byte_level_spec()
    spec["added_tokens"].append(added_token("<unk>", 1006))
    vocab = {token: n for token, n in spec["model"]["vocab"].items() if token != "~"} | {"<unk>": 1006}
    spec["model"] |= {"vocab": vocab | {"unused": 93} | {t["content"]: t["id"] for t in spec["added_tokens"]}}
    spec["model"] |= {"unk_token": "<unk>"}
    encoder = Encoder(from_spec(spec), Settings("chatml"))

    unknown, typed = (encode(encoder, [turns((U, A), ["Q", reply])]) for reply in ("~", "<unk>"))

    assert unknown.ids[unknown.trained].tolist() == [1006, 1001]
    assert b"".join(spellings("byte_level")[n] for n in typed.ids[typed.trained]) == b"<unk><|im_end|>"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_fast_path_for_texts_equals_the_plain_one(layout):
    rng, encoder = random.Random(0), encoder_for("plain", layout)
    bits = [*WORDS, " ", "\n", "<", "<|im_end|>", "<s>", "</s", RARE]
    items = ["".join(rng.choices(bits, k=rng.randrange(1, 6))) if n % 9 else TWO_TURNS for n in range(200)]

    for meant in ((), ("<s>",)):
        fast, plain = (encode(encoder, items, "assistant", meant, fill=fill) for fill in (True, False))

        assert [each.tolist() for each in fast[:3]] == [each.tolist() for each in plain[:3]]
        assert (fast.warnings, fast.rejected.keys()) == (plain.warnings, plain.rejected.keys())


def test_a_shape_that_few_chats_share_is_not_traced(monkeypatch):
    monkeypatch.setattr("packline.chat.fast_path.shapes.FEWEST_TO_FILL", 8)
    chats = [turns((U, A), ["Q" + " " * spaces, "A"]) for spaces in [*range(20), *[0] * 7, *[1] * 6]]

    assert filled_in(encoder_for("plain"), chats) == 8


def test_a_chat_that_is_read_and_rendered_leaves_no_garbage():
    """Workers collect garbage seldom, so a cycle would keep a great many chats in memory."""
    encoder, records = (
        encoder_for("plain"),
        [
            {"messages": [{"role": U, "content": "Q", "name": "Ada"}, {"role": A, "content": str(n)}]}
            for n in range(50)
        ],
    )
    gc.collect()
    gc.disable()
    try:
        encoder.encode(Chats(read_all(records)[0]), fill=False)
        assert gc.collect() < len(records)
    finally:
        gc.enable()
