"""However a record gives its images, the sample is the same."""

import base64

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import astuple

import packline
from packline.errors import Rejected
from packline.model.example import Image
from packline.model.values.yaml_text import as_yaml
from packline.sources.schemas import read_record
from tests.media.pictures import (
    asking,
    data_uri,
    picture,
    run_with_images,
    save,
    stored_samples,
    write_vision_model,
)
from tests.support import chat, read_lines, read_with, run, write_lines

PEAR = picture()
BASE64 = base64.b64encode(PEAR).decode()
TEXT = {"type": "text", "text": "What is it?"}


def in_parts(part, **other):
    return chat([part, TEXT], "A pear.", **other)


def llava(**other):
    turns = [{"from": "human", "value": "<image>What is it?"}, {"from": "gpt", "value": "A pear."}]
    return {"conversations": turns, **other}


FORMS = [
    asking("a.jpg"),
    asking(" photos/../a.jpg "),
    asking("photos\\b.jpg"),
    asking(data_uri(PEAR)),
    asking(BASE64),
    asking({"bytes": None, "path": "a.jpg"}),
    asking({"bytes": BASE64, "path": "gone.jpg"}, image_id=7, file_name="gone.jpg"),
    llava(image="a.jpg"),
    llava(Image_Path="a.jpg"),
    llava(images='["a.jpg"]'),
    llava(image="a.jpg", image_url="https://example.com/a.jpg", images=[]),
    chat("What is it?", "A pear.", images=["a.jpg"]),
    {"question": "What is it?", "answer": "A pear.", "image": "a.jpg"},
    in_parts({"type": "image", "text": None}, images=["a.jpg"]),
    *(in_parts({"type": "image", key: "a.jpg"}) for key in ("image", "path", "url")),
    in_parts({"type": "image", "image": "a.jpg"}, images=["a.jpg"]),
    in_parts({"image": "a.jpg"}),
    in_parts({"type": "image_url", "image_url": "a.jpg"}),
    in_parts({"type": "image_url", "image_url": {"url": data_uri(PEAR), "detail": "high"}}),
    in_parts({"type": "input_image", "image_url": data_uri(PEAR)}),
    in_parts({"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": BASE64}}),
    in_parts({"inlineData": {"mimeType": "image/jpeg", "data": BASE64}}),
    in_parts({"fileData": {"mimeType": "image/jpeg", "fileUri": "a.jpg"}}),
    in_parts({"image": {"format": "jpeg", "source": {"bytes": BASE64}}}),
    {
        "messages": [
            {"role": "user", "content": "What is it?", "images": [BASE64]},
            chat("", "A pear.")["messages"][1],
        ]
    },
]


def test_every_form_gives_the_same_sample(tmp_path):
    save(tmp_path / "data" / "a.jpg")
    save(tmp_path / "data" / "photos" / "b.jpg")
    forms = [*FORMS, asking(str(tmp_path / "data" / "a.jpg")), asking((tmp_path / "data" / "a.jpg").as_uri())]

    result = run_with_images(tmp_path, forms, sources=[{"path": "data/chats.jsonl"}])

    assert read_lines(result.rejects) == []
    samples = stored_samples(result)
    assert [samples[line] for line in range(1, len(forms) + 1)] == [samples[1]] * len(forms)
    assert [data for data, _, _ in samples[1][0].images] == [PEAR]


@pytest.mark.parametrize("kind", ["parquet", "arrow", "binary", "table", "pandas"])
def test_a_table_holds_its_images_bytes(tmp_path, kind):
    files = [picture(seed=seed) for seed in range(3)]
    records = [asking(each if kind == "binary" else {"bytes": each, "path": "gone.jpg"}) for each in files]
    table, path = pa.Table.from_pylist(records), tmp_path / "data"
    if kind == "arrow":
        with pa.ipc.new_stream(path, table.schema) as writer:
            writer.write_table(table)
    else:
        pq.write_table(table, path)
    source = {"table": {"data": table}, "pandas": {"data": pd.DataFrame(records)}}.get(kind, {"path": path})
    keys = write_vision_model(tmp_path / "model") | {"pack": {"length": 99}, "store": tmp_path / "store"}

    result = packline.run(
        packline.Recipe(name="a", sources=[source], output={"path": tmp_path / "out"}, **keys)
    )

    assert [stored_samples(result)[line][0].images[0][0] for line in (1, 2, 3)] == files


def test_tables_that_differ_only_in_an_images_bytes_share_no_shard(tmp_path):
    for seed in range(2):
        pq.write_table(pa.Table.from_pylist([asking({"bytes": picture(seed=seed)})]), tmp_path / "data")

        assert stored_samples(run_with_images(tmp_path))[1][0].images[0][0] == picture(seed=seed)


def test_each_image_goes_to_its_own_mark():
    record = chat("A<image>\nB<image>", "So", "<image>", "So", photo="a", others=["b", "c"])

    first, _, second, _ = read_with(record, columns={"images": ["photo", "others"]}).messages

    assert (first.parts, [each[:2] for each in map(astuple, first.images)]) == (
        ["A", "", "\nB", ""],
        [(1, "a"), (3, "b")],
    )
    assert [each.source for each in second.images] == ["c"]


def test_both_sides_of_a_pair_get_the_images():
    pair = read_record({"prompt": "<image>Why?", "chosen": "So", "rejected": "No", "images": ["a"]})

    assert [side[0].images[0].source for side in pair.sides] == ["a", "a"]


@pytest.mark.parametrize(
    ("record", "reason", "says"),
    [
        (
            asking("a", question="<image>"),
            "image_marks",
            "marks is 2, but the number of images beside them is 1",
        ),
        (
            asking("a") | {"images": ["a", "b"]},
            "image_marks",
            "is 1, but the number of images beside them is 2",
        ),
        (asking("a") | {"images": []}, "image_marks", "beside them is 0"),
        (chat(*"QAQA", images=["a", "b"]), "image_marks", "marks is 0"),
        (chat("Q", "A", images=[None, "a"]), "bad_image", "is None"),
        (chat("Q", "A", images=[{"bytes": None}]), "bad_image", "is empty"),
        (in_parts({"type": "image", "index": 1}, images=["a"]), "image_marks", "indexes are [1]"),
        (asking("a", answer="<bbox>", objects={"bbox": [[1, 2]]}), "unsupported", "'objects'"),
        (asking("a.mp4"), "media", ".mp4 file"),
        (chat("Q", "A", pic=BASE64), "media", "'pic'"),
        (in_parts({"type": "image"}), "image_marks", "image parts without a source is 1"),
        (in_parts({"type": "image", "image": "a"}, images=["b"]), "image_marks", "is 0"),
        (in_parts({"type": "image", "image": "a", "max_pixels": 9}), "bad_image", "'max_pixels'"),
        (in_parts({"type": "input_image", "file_id": "f"}), "bad_image", "file_id"),
        (asking(7), "bad_image", "is 7"),
        (asking("data:image/png;base64,A"), "bad_image", "base64"),
        (asking("a" * 5000), "bad_image", "neither a path"),
        (asking(*"a" * 1001), "too_large", "over 1,000 images"),
        (asking("\ud800"), "bad_encoding", "Message 1"),
        (chat("Q", "<image>", images=["a"]), "media", "a reply with an image"),
        (asking("data:video/mp4;base64,AAAA"), "media", "video data"),
        (in_parts({"inlineData": {"mimeType": "audio/wav", "data": "AAAA"}}), "media", "audio data"),
        (in_parts({"type": "video", "video": "a.mp4"}), "media", "'video'"),
        (asking("a.jpg", image_path="other.jpg"), "media", "'image_path'"),
        (asking("a.jpg", mask_image="b.png"), "media", "'mask_image'"),
        (chat("Q", "A", system=[TEXT, {"type": "image", "image": "a"}]), "media", "'system'"),
        (
            {side: chat([{"image": side}, TEXT], side)["messages"] for side in ("chosen", "rejected")},
            "bad_pair",
            "part at message 1",
        ),
    ],
)
def test_a_record_whose_images_are_unclear_is_rejected(record, reason, says):
    with pytest.raises(Rejected) as caught:
        read_record(record)

    assert (caught.value.reason, says in caught.value.message) == (reason, True), caught.value.message


def test_a_part_may_name_its_image_by_its_index():
    record = chat([{"type": "image", "index": index} for index in (1, 0, 1)], "So", images=["a", "b"])

    assert [each.source for each in read_record(record).messages[0].images] == ["b", "a", "b"]


def test_a_tools_result_may_have_a_screenshot():
    shot = {"inlineData": {"mimeType": "image/jpeg", "data": BASE64}}
    result = {"functionResponse": {"name": "look", "response": {"output": "ok"}, "parts": [shot]}}
    said = [{"text": "Q"}, {"functionCall": {"name": "look", "args": {}}}, result, {"text": "A"}]
    turns = [{"role": role, "parts": [part]} for role, part in zip(["user", "model"] * 2, said, strict=True)]

    message = read_record({"contents": turns}).messages[2]

    assert (message.role, message.parts, message.images) == ("tool", ["ok", ""], [Image(1, data=PEAR)])


@pytest.mark.parametrize(
    ("record", "lines"),
    [
        (
            {"image": "a.jpg", "text": "A pear on a table."},
            [{"columns": {"completion": "text"}}, {"ignore": ["image"]}],
        ),
        (
            {"image": {"bytes": BASE64}, "caption": "A pear on a table."},
            [{"columns": {"completion": "caption"}}],
        ),
        (chat("Q", "A", img="a.jpg"), [{"columns": {"images": "img"}}, {"ignore": ["img"]}]),
        (chat("Q", "A", image_1="a.jpg", image_2="b.jpg"), [{"columns": {"images": ["image_1", "image_2"]}}]),
    ],
)
def test_an_image_that_is_not_read_stops_its_record_with_the_lines_that_settle_it(record, lines):
    with pytest.raises(Rejected) as caught:
        read_with(record)

    for line in lines:
        assert f"`{as_yaml(line)[1:-1]}`" in caught.value.message
        assert bool(read_with(record, **line).messages[0].images) == ("columns" in line)


def test_a_web_pages_text_may_come_with_the_addresses_of_its_images():
    assert read_with({"text": "So", "images": ["https://example.com/a.jpg"]}) == read_with({"text": "So"})
    with pytest.raises(Rejected, match="plain text"):
        read_with({"text": "So", "photo": "https://example.com/a.jpg"}, columns={"images": "photo"})


def test_an_output_of_messages_is_a_source_that_gives_the_same_rows(tmp_path):
    save(tmp_path / "data" / "a.jpg")
    write_lines(
        tmp_path / "data" / "chats.jsonl", [asking("a.jpg", data_uri(picture(seed=1))), chat("Q", "A")]
    )

    for format in ("jsonl", "parquet"):
        keys = {
            "output": {"path": format, "trainer": "messages", "format": format},
            "pack": {"strategy": "in_order"},
        }
        cleaned = run(tmp_path, tokenizer=None, **keys | {"pack": keys["pack"] | {"length": None}})
        again = run_with_images(tmp_path, sources=[{"path": cleaned.output}])

        assert stored_samples(again) == stored_samples(run_with_images(tmp_path))
