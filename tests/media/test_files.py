"""Which files data may name, what a version holds, and what happens when a file changes."""

import json
import os
import shutil
from importlib.metadata import PackageNotFoundError
from pathlib import Path

import pytest

from packline import PacklineError, RecipeError
from packline.cli import main
from packline.stages import write
from packline.stages.export import shards
from tests.media.pictures import asking, data_uri, picture, run_with_images, save, stored_samples
from tests.support import built, chat, read_lines, version_bytes, write_lines


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr("packline.cli.stop_on_signals", lambda: None)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0}, raising=False)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(shards, "_IMAGES_IN_A_PIECE", 2)


def messages(result):
    return {each["line"]: each["message"] for each in read_lines(result.rejects)}


def images_of(result):
    return sorted(path.read_bytes() for path in Path(result.output, "images").glob("*/*"))


def test_a_bad_image_rejects_only_its_own_record(tmp_path, small_pieces):
    data = save(tmp_path / "data" / "good.jpg").parent
    (data / "cut.jpg").write_bytes(picture()[:-20])
    (data / "pointer.jpg").write_text("version https://git-lfs.github.com/spec/v1")
    (data / "loop.jpg").symlink_to("loop.jpg")
    os.mkfifo(data / "pipe.jpg")
    with (data / "huge.jpg").open("wb") as file:
        file.truncate(65 << 20)
    bad = {
        "gone.jpg": "is missing",
        "pipe.jpg": "is missing",
        ".": "is outside",
        "cut.jpg": "breaks off",
        "pointer.jpg": "git lfs pull",
        "loop.jpg": "can't be read",
        "a" * 300: "can't be read",
        "a\0": "no path that packline reads",
        "huge.jpg": "over 64 MiB",
        data_uri(b"text"): "An image in message 1 is damaged",
        "HTTPS://ann:hunter2@example.com/a.jpg?key=hunter2": "'HTTPS://example.com/a.jpg' is on the web",
    }
    records = [each for source in bad for each in (asking("good.jpg", source), asking("good.jpg"), "{")]

    result = run_with_images(tmp_path, records, sources=[{"path": "data/chats.jsonl"}])

    said = messages(result)
    assert [says in said[3 * n + 1] for n, says in enumerate(bad.values())] == [True] * len(bad), said
    assert result.records["rejected"] == {"bad_image": len(bad), "broken_json": len(bad)}
    assert sorted(stored_samples(result)) == list(range(2, len(records), 3))
    assert "hunter2" not in Path(result.rejects).read_text() + Path(result.report).read_text()


def test_data_names_no_file_outside_its_folder_unless_the_recipe_allows_it(tmp_path):
    secret = save(tmp_path / "data-private" / "a.jpg")
    save(tmp_path / "data" / "own.jpg", seed=1)
    (tmp_path / "data" / "link").symlink_to(secret.parent)
    outside = [
        "../../data-private/a.jpg",
        str(secret),
        secret.as_uri(),
        "../link/a.jpg",
        "../../data-private/b.jpg",
    ]
    write_lines(
        tmp_path / "data" / "day" / "chats.jsonl", map(asking, ["../own.jpg", *outside, "s3://other/a.jpg"])
    )
    source = {"path": "data/*y/chats.jsonl"}

    refused = run_with_images(tmp_path, sources=[source])
    allowed = run_with_images(tmp_path, sources=[source | {"allowed_folders": [str(secret.parent)]}])

    assert images_of(refused) == [picture(seed=1)]
    assert all(f"`allowed_folders: [{secret.parent}]`" in messages(refused)[line] for line in range(2, 7))
    assert sorted(stored_samples(allowed)) == [1, 2, 3, 4, 5]


def test_relative_paths_start_at_the_image_folder(tmp_path):
    save(tmp_path / "data" / "a.jpg", seed=1)
    save(tmp_path / "coco" / "a.jpg", seed=2)

    result = run_with_images(
        tmp_path, [asking("a.jpg")], sources=[{"path": "data/*.jsonl", "image_folder": "coco"}]
    )

    assert images_of(result) == [picture(seed=2)]


@pytest.fixture
def photos(tmp_path, small_pieces):
    """Six chats with five distinct images, and one whose image is not used."""
    for seed in range(5):
        save(tmp_path / "data" / f"{seed}.jpg", seed=seed)
    save(tmp_path / "data" / "copy.jpg", seed=0)
    names = ["0.jpg", "1.jpg", "2.jpg", "3.jpg", "copy.jpg", data_uri(picture(seed=9))]
    records = [
        *(asking(each, answer=f"It is {n}.") for n, each in enumerate(names)),
        asking("4.jpg", answer="so " * 999),
    ]
    write_lines(tmp_path / "data" / "chats.jsonl", records)
    return lambda folder=tmp_path, **keys: run_with_images(
        folder, sources=[{"path": "data/chats.jsonl"}], **keys
    )


def test_a_version_holds_each_used_image_once_and_needs_nothing_else(tmp_path, photos, capsys):
    result = photos()
    shutil.rmtree(tmp_path / "data")
    shutil.rmtree(tmp_path / ".packline")

    assert images_of(result) == sorted(picture(seed=seed) for seed in (0, 1, 2, 3, 9))
    assert main(["verify", result.output]) == main(["inspect", result.output]) == 0
    shown = capsys.readouterr().out
    assert (
        "and 5 images" in shown and ".jpg, 64×48: 6 tokens]What is it?" in shown and "6 in images (" in shown
    )
    assert (
        "Distinct images: 5" in (report := Path(result.report).read_text()) and "64×48: 6 tokens]" in report
    )


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[::-1])])
@pytest.mark.parametrize("pattern", ["images/*/*", "images.list"])
def test_verify_finds_a_damaged_image_and_a_rerun_mends_it(photos, capsys, damage, pattern):
    whole = version_bytes(result := photos())
    damage(path := min(Path(result.output).glob(pattern)))

    assert main(["verify", result.output]) == 1
    assert str(path) in capsys.readouterr().err
    assert version_bytes(photos()) == whole


def test_a_changed_image_is_noticed_and_a_touched_one_changes_nothing(tmp_path, photos, capsys):
    first = photos()
    assert built(photos()) == {}

    (path := tmp_path / "data" / "2.jpg").touch()
    assert (built(again := photos()), again.fingerprint) == ({"export": 1}, first.fingerprint)

    before = path.stat()
    os.utime(save(path, seed=7), ns=(before.st_atime_ns, before.st_mtime_ns))
    changed = photos()
    assert picture(seed=7) in images_of(changed) and picture(seed=2) not in images_of(changed)
    assert (built(changed)["tokenize"], changed.stages["export"]["why"]) == (
        1,
        "an image of chats.jsonl changed",
    )

    assert main(["diff", first.output, changed.output]) == 0
    assert "64×48: 6 tokens]What is it? assistant ⟦It is 2.⟧" in capsys.readouterr().out

    path.unlink()
    assert "is missing" in messages(photos())[3]
    save(path, seed=2)
    assert photos().fingerprint == first.fingerprint


@pytest.mark.slow
def test_the_bytes_are_the_same_in_any_folder_and_on_any_number_of_workers(tmp_path):
    for folder in ("a", "b"):
        for seed in range(3):
            save(tmp_path / folder / "data" / f"{seed}.jpg", seed=seed)
            write_lines(
                tmp_path / folder / "data" / f"{seed}.jsonl", [asking(f"{seed}.jpg"), asking("0.jpg")]
            )

    one, other = (
        run_with_images(tmp_path / folder, sources=[{"path": "data/*.jsonl"}], engine={"workers": workers})
        for folder, workers in [("a", 1), ("b", 2)]
    )

    assert version_bytes(one) == version_bytes(other)


def test_an_image_that_changes_during_the_run_stops_it(tmp_path, photos, monkeypatch):
    def changing(*arguments):
        save(tmp_path / "data" / "1.jpg", seed=7)
        return plan_images(*arguments)

    plan_images = write.plan_images
    monkeypatch.setattr(write, "plan_images", changing)

    with pytest.raises(PacklineError, match=r"'1\.jpg' in .* has changed since export read it"):
        photos()
    assert not (tmp_path / "out" / "latest.json").exists()


def test_a_lost_shard_that_holds_images_is_built_again(tmp_path, photos):
    first = photos()
    for path in (tmp_path / ".packline" / "export").rglob("*.arrow"):
        if picture(seed=9) in path.read_bytes():
            path.write_bytes(path.read_bytes()[::-1])

    assert images_of(photos(pack={"length": 200})) == images_of(first)


def test_gc_deletes_an_old_versions_images_and_keeps_what_the_latest_needs(tmp_path, photos):
    old = photos()
    (Path(old.output) / "images" / "mine.txt").write_text("mine")
    latest = photos(pack={"length": 200})

    assert main(["gc", str(tmp_path / "recipe.yaml"), "--keep", "1"]) == 0

    assert [path.name for path in Path(old.output).rglob("*")] == ["images", "mine.txt"]
    assert (built(again := photos(pack={"length": 200})), images_of(again)) == ({}, images_of(latest))


def test_without_pillow_a_run_names_the_extra_only_if_it_needs_it(tmp_path, monkeypatch):
    def version(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr("importlib.metadata.version", version)

    assert run_with_images(tmp_path, [chat("Q", "A")]).records["kept"] == 1
    with pytest.raises(RecipeError, match="`images` extra"):
        run_with_images(tmp_path, [asking("a.jpg")])


def test_init_and_inspect_show_a_recipes_images(tmp_path, photos, capsys, monkeypatch):
    photos()
    monkeypatch.chdir(tmp_path / "data")

    assert (
        main(["init", "chats.jsonl", "--tokenizer", "../qwen2_5_vl"]) == main(["inspect", "recipe.yaml"]) == 0
    )

    assert "[image 1.jpg, 64×48: 6 tokens]What is it?" in capsys.readouterr().out


def test_a_data_set_on_the_hub_may_name_its_own_files(tmp_path, hub):
    records = [asking("../photos/a.jpg"), asking("../../other/photos/a.jpg")]
    hub.commit(
        "acme/pears",
        {"data/train.jsonl": "\n".join(map(json.dumps, records)).encode(), "photos/a.jpg": picture()},
    )

    result = run_with_images(tmp_path, sources=[{"path": "hf://datasets/acme/pears"}])

    assert (images_of(result), "is outside" in messages(result)[2]) == ([picture()], True)


def test_images_beside_the_data_are_no_cause_for_a_warning(tmp_path, caplog):
    run_with_images(tmp_path, [asking(save(tmp_path / "data" / "a.jpg").name)])

    assert "Not read" not in caplog.text
