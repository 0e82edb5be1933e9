"""An image's tokens are whole, in their place, and never trained."""

import json
import random
from collections import Counter

import pytest

from packline import Collator, PacklineError, Reader, RecipeError
from tests.media.pictures import (
    asking,
    data_uri,
    picture,
    run_with_images,
    stored_samples,
    write_vision_model,
)
from tests.support import chat, printed_lines, read_lines, run

PEAR = data_uri(picture(112, 84))
TEXT_ALONE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ part.text }}{% endfor %}{% endif %}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def reasons(result):
    return {each["line"]: each["reason"] for each in read_lines(result.rejects)}


def special_ids(folder):
    return {
        each["content"]: each["id"]
        for each in json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    }


@pytest.mark.parametrize(
    ("model", "count"),
    [("qwen2_5_vl", 12), ("qwen3_vl", 70), ("gemma3", 4), ("gemma4", 266), ("idefics3", 40)],
)
def test_everything_but_an_image_is_trained_under_train_on_all(tmp_path, model, count):
    record = chat("Look<image>", "So", "<image>Again", "So", images=[PEAR] * 2)

    result = run_with_images(tmp_path, [record], model, chat={"train_on": "all"}, pack={"length": 999})

    [(ids, labels, images)] = stored_samples(result)[1]
    inside = [n for _, start, end in images for n in range(start, end)]
    assert [n for n, label in enumerate(labels) if label < 0] == [0, *inside]
    assert max(Counter(ids[n] for n in inside).values()) == 2 * count


@pytest.mark.parametrize("overflow", ["truncate", "trim", "split", "reject"])
@pytest.mark.parametrize("multiple", [1, 4])
def test_no_overflow_setting_cuts_through_an_image(tmp_path, overflow, multiple):
    rng = random.Random(0)
    images = [data_uri(picture(28 * rng.randint(2, 6), 56, seed)) for seed in range(9)]
    records = [
        chat(
            *(text for _ in range(3) for text in ("a " * rng.randint(0, 9) + "<image>", "So")),
            images=rng.sample(images, 3),
        )
        for _ in range(40)
    ]
    whole = stored_samples(run_with_images(tmp_path, records))

    result = run_with_images(tmp_path, pack={"length": 96, "overflow": overflow, "multiple": multiple})

    kept = stored_samples(result)
    for line, [sample] in kept.items():
        [uncut], length = whole[line], len(sample.ids)
        assert (sample.ids, sample.labels) == (uncut.ids[:length], uncut.labels[:length])
        assert sample.images == [each for each in uncut.images if each[1] < length]
        assert all(end <= length for _, _, end in sample.images)
    assert (len(kept) == 40 and result.records["truncated"] > 10) == (overflow in ("truncate", "trim"))


def test_a_chat_that_is_split_has_its_earlier_images_in_each_sample(tmp_path):
    write_vision_model(tmp_path / "qwen2_5_vl")
    source = json.loads((tmp_path / "qwen2_5_vl" / "tokenizer_config.json").read_text())["chat_template"]
    thinking = "{% if loop.last and m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    (tmp_path / "t.jinja").write_text(source.replace("{% if m.content is", thinking + "{% if m.content is"))
    files = [picture(seed=1), picture(seed=2)]
    record = chat(*["<image>Why?", "So"] * 2, images=list(map(data_uri, files)))
    for reply in record["messages"][1::2]:
        reply["reasoning_content"] = "Hm"

    samples = stored_samples(run_with_images(tmp_path, [record], chat={"template": "t.jinja"}))[1]

    assert sorted([data for data, _, _ in each.images] for each in samples) == [files[:1], files]


def test_typed_image_tokens_stay_text_and_a_lost_image_is_noticed(tmp_path):
    records = [
        chat([{"image": PEAR}, {"text": "Is <image> or <fake_token_around_image> a tag?"}], "<image>"),
        chat("Is <image> a tag?", "Yes"),
        chat("<image>\nWhat is it?", "A pear."),
        *[chat("Q", "A")] * 3,
    ]

    result = run_with_images(tmp_path, records, "idefics3")
    meant = run_with_images(tmp_path, None, "idefics3", sources=[{"path": "data", "special_tokens": "all"}])

    samples, token = stored_samples(result), special_ids(tmp_path / "idefics3")["<image>"]
    assert [samples[line][0].ids.count(token) for line in (1, 2)] == [40, 0]
    assert (reasons(result), reasons(meant)) == ({3: "image_marks"}, {1: "image_marks", 3: "image_marks"})


@pytest.mark.parametrize(
    ("files", "keys", "reason", "says"),
    [
        ({"preprocessor_config": None, "config": {}}, {}, "media", "model takes no images"),
        ({"preprocessor_config": None}, {}, "media", "has no preprocessor_config.json"),
        ({"preprocessor_config": {"processor_class": "LlavaProcessor"}}, {}, "media", "LlavaProcessor"),
        ({"preprocessor_config": {"do_resize": False}}, {}, "media", "do_resize"),
        ({"preprocessor_config": {"processor_class": "Gemma3Processor"}}, {}, "media", "<image_soft_token>"),
        ({}, {"output": {"trainer": "axolotl"}}, "media", "generic, trl or messages"),
        ({}, {"chat": {"template": "chatml"}}, "template_refused", "refuses"),
        ({}, {"chat": {"template": "none"}}, "template_refused", "needs a template"),
        ({"chat_template": {"chat_template": TEXT_ALONE}}, {}, "template_dropped", "leaves out an image"),
    ],
)
def test_what_cannot_take_an_image_says_so_and_still_takes_text(tmp_path, files, keys, reason, says):
    model = write_vision_model(tmp_path / "model", **files)

    result = run(tmp_path, [asking(PEAR), chat("Q", "A")], max_rejected=1, **model | keys)

    [reject] = read_lines(result.rejects)
    assert (reject["line"], reject["reason"], says in reject["message"]) == (1, reason, True), reject


def test_qwen_refuses_a_very_thin_image(tmp_path):
    records = [asking(data_uri(picture(width, 4))) for width in (800, 801)]

    assert reasons(run_with_images(tmp_path, records)) == {2: "bad_image"}


@pytest.mark.parametrize(
    ("model", "limits", "says"),
    [
        ("gemma3", {"max_pixels": 9}, "no setting of Gemma 3's processor"),
        ("gemma4", {"max_soft_tokens": 9}, "one of: 70, 140"),
        ("qwen3_vl", {"max_pixels": 9}, "min_pixels, 65,536, is above max_pixels"),
    ],
)
def test_limits_that_the_processor_would_refuse_are_refused(tmp_path, model, limits, says):
    with pytest.raises(RecipeError, match=says):
        run_with_images(tmp_path, [asking(PEAR)], model, images=limits)


@pytest.mark.parametrize(
    ("model", "with_images", "without"), [("qwen2_5_vl", 1, 2), ("gemma3", 2, 1), ("qwen3_5", 2, 2)]
)
def test_whether_a_model_is_packed_depends_on_whether_there_are_images(tmp_path, model, with_images, without):
    results = [run_with_images(tmp_path, [each] * 2, model) for each in (asking(PEAR), chat("Q", "A"))]

    assert [each.splits["train"]["rows"] for each in results] == [with_images, without]


def test_rows_that_were_packed_for_images_need_the_processor_even_if_every_image_is_filtered(tmp_path):
    records = [asking(PEAR), chat("Q", "A"), chat("R", "B")]

    result = run_with_images(tmp_path, records, curate={"filters": [{"pattern": "pear"}]})

    assert (result.splits["train"]["rows"], ", processor, model" in printed_lines(result)) == (1, True)
    with pytest.raises(PacklineError, match="needs the model's processor"):
        Collator(result.output)


@pytest.mark.parametrize("trainer", ["generic", "trl"])
@pytest.mark.parametrize("format", ["arrow", "mindrecord", "tfrecord", "mds", "dataset_dict"])
def test_every_format_says_where_a_rows_images_are(tmp_path, trainer, format):
    records, keys = [asking(PEAR, PEAR), chat("Q", "A")], {"pack": {"strategy": "none"}}
    [(_, _, images)] = stored_samples(run_with_images(tmp_path, records, **keys))[1]

    result = run_with_images(tmp_path, output={"trainer": trainer, "format": format}, **keys)

    [batch] = Reader(result.output, batch_size=2)
    assert batch["image_numbers"].tolist() == [[0, 0], [-1, -1]]
    assert [batch[name][0].tolist() for name in ("image_starts", "image_ends")] == [
        [each[n] for each in images] for n in (1, 2)
    ]


def test_each_side_of_a_pair_has_the_image(tmp_path):
    pair = {"prompt": "<image>Why?", "chosen": "So", "rejected": "No", "images": [PEAR]}

    sides = stored_samples(run_with_images(tmp_path, [pair]))[1]

    assert sides[0].images == sides[1].images != []
