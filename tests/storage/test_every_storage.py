"""What a disk, S3, Google Cloud Storage and Azure must all do, and what a bad network may not change."""

import gzip
import io
import json
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import packline
from packline import PacklineError, Reader, RecipeError
from packline.errors import TransientError
from packline.storage import place_of
from tests import support
from tests.media.pictures import asking, picture, run_with_images
from tests.s3_server import SECRET
from tests.storage.clouds import ACCOUNT_KEY, CLOUDS, give_google_key, on
from tests.storage.proxy import cut_off, lose_replies, slow_down
from tests.support import messy_lines, random_chats, read_lines, run, version_bytes, write_recipe

pytestmark = pytest.mark.slow
everywhere, in_clouds = on("disk", *CLOUDS), on(*CLOUDS)

DATA = random.Random(0).randbytes(3_000_000)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("packline.storage.remote.azure.PIECE_BYTES", 1 << 18)


def with_data(tmp_path, folder):
    """Put the same files in `folder` and on the disk, and return a recipe's keys for `folder`."""
    table = pa.Table.from_pylist(random_chats(40, seed=1))
    pq.write_table(table, parquet := io.BytesIO(), row_group_size=20)
    with pa.ipc.new_file(arrow := io.BytesIO(), table.schema) as writer:
        writer.write(table)
    files = {
        "a b+é%20#?.jsonl": "\n".join(messy_lines(60)[0] + [""]).encode(),
        "more/b.parquet": parquet.getvalue(),
        "more/c.json.gz": gzip.compress(json.dumps(random_chats(30, seed=2)).encode()),
        "more/d.arrow": arrow.getvalue(),
        "more/empty.jsonl": b"",
    }
    for name, data in files.items():
        folder.put(f"data/{name}", data)
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_bytes(data)
    return {
        "sources": [{"path": f"{folder.uri}/data"}],
        "store": f"{folder.uri}/store",
        "output": {"path": f"{folder.uri}/out"},
        "max_rejected": 0.5,
    }


def batches(output):
    return [batch["input_ids"].tolist() for batch in Reader(output, batch_size=2)]


@pytest.mark.parametrize(
    ("folder", "format"), [("disk", "parquet"), ("gs", "parquet"), ("az", "mindrecord")], indirect=["folder"]
)
def test_a_run_gives_the_same_bytes_as_on_the_local_disk(tmp_path, folder, format):
    check_same_bytes(tmp_path, folder, "local", format)


@on("s3")
def test_a_run_on_spark_does_too(tmp_path, spark, folder):
    check_same_bytes(tmp_path, folder, "spark", "mds")


def check_same_bytes(tmp_path, folder, engine, format):
    keys, shards = with_data(tmp_path, folder), {"source_size": "8KB", "group_tokens": 5000}
    local = run(tmp_path, output={"format": format}, shards=shards, max_rejected=0.5)
    keys["output"]["format"] = format
    recipe = write_recipe(tmp_path / "remote", engine={"kind": engine, "workers": 2}, shards=shards, **keys)

    result = packline.run(recipe)

    assert (result.output, result.records) == (f"{folder.uri}/out/{local.fingerprint}", local.records)
    assert folder.files(result.output) == version_bytes(local)
    assert json.loads(folder.get("out/latest.json"))["fingerprint"] == result.fingerprint
    first = json.loads(folder.get(result.rejects).splitlines()[0])
    assert first == read_lines(local.rejects)[0] | {"file": f"{folder.uri}/data/a b+é%20#?.jsonl"}
    assert not any(
        each.encode() in data for data in folder.files().values() for each in (SECRET, ACCOUNT_KEY)
    )
    assert list(recipe.parent.iterdir()) == [recipe]
    assert not any(stage["built"] for name, stage in packline.run(recipe).stages.items() if name != "verify")


@everywhere
def test_a_changed_file_is_read_again_and_the_commands_follow(tmp_path, folder):
    out = f"{folder.uri}/out"
    recipe = write_recipe(
        tmp_path, sources=[{"path": f"{folder.uri}/*.csv"}], store=f"{folder.uri}/store", output={"path": out}
    )
    results = []
    for text in (b"text\nOne\n", b"text\nTwo\n"):
        folder.put("a.csv", text)
        results.append(packline.run(recipe))

    assert results[0].fingerprint != results[1].fingerprint
    done = support.packline("gc", out, "--keep", 1)
    assert "keeps 1 version" in done.stdout and "Could not" not in done.stdout, done.stderr
    assert not folder.files(results[0].output)
    assert batches(out) == batches(results[1].output) != []


@everywhere
def test_of_two_runs_that_race_for_latest_the_newer_wins_though_it_ends_first(tmp_path, folder, monkeypatch):
    """Both read `latest` before either writes it, as far as the storage lets them. The older writes last."""
    out = f"{folder.uri}/out"
    kind, both_have_read, newer_is_done = type(place_of(out)), threading.Barrier(2), threading.Event()
    swap, reads = kind.swap, []

    def racing_swap(place, change):
        def stalled(old):
            reads.append(old)
            if len(reads) <= 2 and folder.scheme != "disk":  # a disk's lock lets one in at a time
                both_have_read.wait(60)
                if threading.current_thread().name == "2026-01-01":
                    assert newer_is_done.wait(60)
            return change(old)

        swap(place, stalled if place.name == "latest.json" else change)

    def run_for(day):
        threading.current_thread().name = day
        try:
            return packline.run(recipe, date=day)
        finally:
            newer_is_done.set()

    for day in ("2026-01-01", "2026-01-02"):
        support.write_lines(tmp_path / f"{day}.jsonl", [{"text": day}])
    recipe = write_recipe(tmp_path, sources=[{"path": "{{ ds }}.jsonl"}], output={"path": out})
    monkeypatch.setattr(kind, "swap", racing_swap)
    with ThreadPoolExecutor(2) as threads:
        older, newer = threads.map(run_for, ["2026-01-01", "2026-01-02"])

    assert json.loads(folder.get("out/latest.json"))["fingerprint"] == newer.fingerprint != older.fingerprint
    assert folder.scheme == "disk" or (reads[:2], older.is_latest) == ([None, None], False)


@everywhere
def test_swaps_at_the_same_time_lose_no_update(folder):
    def add_one(_):
        place_of(f"{folder.uri}/count").swap(lambda old: b"%d" % (int(old or 0) + 1))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add_one, range(12)))

    assert folder.get("count") == b"12"


@everywhere
def test_files_are_listed_read_by_range_moved_and_deleted(folder):
    root = place_of(folder.uri)
    folder.put("a/b", b"abcdef")
    folder.put("a/c/empty", b"")

    assert ((root / "a").children(), (root / "x").children()) == ({"b": False, "c": True}, None)
    assert sorted((each.name, each.size) for each in root.walk()) == [("a/b", 6), ("a/c/empty", 0)]
    assert [(root / name).size() for name in ("a", "a/b", "a/c/empty", "x")] == [None, 6, 0, None]
    ranges = [(2, 2), (0, 2), (4, 9), (7, 9)]
    assert [(root / "a/b").read_range(*ends) for ends in ranges] == [b"", b"ab", b"ef", b""]
    assert (root / "a/c/empty").read_range(0, 9) == (root / "a/c/empty").read_bytes() == b""
    with pytest.raises(FileNotFoundError):
        (root / "x").read_bytes()

    (root / "a/b").move_to(root / "a/moved")
    (root / "a/c").delete_folder()
    (root / "x").delete()
    assert folder.files() == {"a/moved": b"abcdef"}


@in_clouds
def test_a_forked_process_such_as_a_loaders_worker_can_read(folder):
    folder.put("a", b"data")
    place = place_of(f"{folder.uri}/a")
    place.read_bytes()

    if not (child := os.fork()):
        try:
            os._exit(place.read_bytes() != b"data")
        finally:
            os._exit(2)

    assert (os.waitpid(child, 0)[1], place.read_bytes()) == (0, b"data")


@pytest.mark.parametrize("fault", [slow_down, cut_off, lose_replies])
@in_clouds
def test_a_run_and_a_reader_get_through_faults_with_the_same_bytes(tmp_path, folder, fault):
    keys = with_data(tmp_path, folder)
    local = run(tmp_path, max_rejected=0.5)
    folder.proxy.fault = fault

    result = run(tmp_path / "remote", **keys | {"store": "store"})

    assert folder.files(result.output) == version_bytes(local)
    assert batches(f"{folder.uri}/out") == batches(local.output) != []


def on_disk(place):
    with place.on_disk() as path:
        return path.read_bytes()


def streamed(place):
    with place.open() as file:
        return file.read()


WAYS_TO_READ = {
    "whole": lambda place: place.read_bytes(),
    "range": lambda place: DATA[:7] + place.read_range(7, len(DATA) + 100),
    "stream": streamed,
    "copy": on_disk,
    "mapped": lambda place: place.mapped().read(),
}


@in_clouds
def test_a_download_goes_on_where_it_stopped_however_often_it_is_cut_off(folder):
    def after_300_kb(request):
        """Azure's library gives no part of a reply, so there some replies must arrive whole."""
        request.answer(
            *request.forward(), most=1000 if folder.scheme == "az" and request.tries % 5 else 300_000
        )

    folder.put("a", DATA)
    folder.proxy.fault = after_300_kb

    for way, read in WAYS_TO_READ.items():
        assert read(place_of(f"{folder.uri}/a")) == DATA, way


@pytest.mark.parametrize("new", [DATA[::-1], b"short"], ids=["as long", "shorter"])
@pytest.mark.parametrize("way", ["whole", "stream"])
@in_clouds
def test_a_download_never_joins_two_versions_of_an_object(folder, way, new):
    def replace_midway(request):
        reply = request.forward()
        if is_first := request.is_download and not replaced:
            replaced.append(folder.put("a", new))
        request.answer(*reply, most=1_000_000 if is_first else None)

    folder.put("a", DATA)
    folder.proxy.fault, replaced = replace_midway, []

    if way == "stream":  # whose reader may have used the start already
        with pytest.raises(TransientError, match="changed while"):
            streamed(place_of(f"{folder.uri}/a"))
    else:
        assert place_of(f"{folder.uri}/a").read_bytes() == new


@in_clouds
def test_a_listing_keeps_every_page_under_throttling(folder, monkeypatch):
    names = [f"{number:02}" for number in range(25)]
    for name in names:
        folder.put(name, b"x")
    folder.put("10x/a", b"x")
    module = {"s3": "s3", "gs": "gcs", "az": "azure"}[folder.scheme]
    monkeypatch.setattr(f"packline.storage.remote.{module}.PAGE_KEYS", 10)
    folder.proxy.fault, root = slow_down, place_of(folder.uri)

    assert [entry.name for entry in root.walk()] == sorted([*names, "10x/a"])
    assert root.children() == dict.fromkeys(names, False) | {"10x": True}
    assert sum("prefix" in path for _, path in folder.proxy.tries) == 6
    assert all(root.each(lambda name: (root / name).state(), names))


@pytest.mark.parametrize("fault", [slow_down, lose_replies])
@in_clouds
def test_a_file_that_is_uploaded_in_parts_arrives_whole(folder, fault, monkeypatch):
    def spoil_the_first_tries(request):
        if request.tries < 3 and len(folder.proxy.tries) < 5:
            fault(request)

    monkeypatch.setattr("packline.storage.remote.gcs._UPLOAD_BYTES", 1 << 22)
    folder.proxy.fault = spoil_the_first_tries

    with place_of(f"{folder.uri}/a").staged() as path:
        path.write_bytes(DATA * 3)

    assert folder.get("a") == DATA * 3 and len(folder.proxy.tries) > 1


@in_clouds
def test_a_swap_whose_reply_is_lost_is_applied_once(folder):
    folder.proxy.fault = lambda request: request.command in ("PUT", "POST") and lose_replies(request)

    for _ in range(3):
        place_of(f"{folder.uri}/count").swap(lambda old: b"%d" % (int(old or 0) + 1))

    assert folder.get("count") == b"3"


@in_clouds
def test_a_server_that_refuses_conditional_puts_is_found_before_any_work(tmp_path, folder):
    folder.proxy.fault = lambda request: request.is_conditional_put and request.refuse(400, "InvalidArgument")

    with pytest.raises(RecipeError, match="does not honour conditional puts"):
        run(tmp_path, random_chats(3), store="store", output={"path": folder.uri})

    assert not folder.files() and not (tmp_path / "store" / "export").exists()


@in_clouds
def test_a_public_bucket_is_read_though_it_refuses_our_credentials(tmp_path, folder, monkeypatch):
    def public(request):
        if "Authorization" in request.headers or request.command not in ("GET", "HEAD"):
            request.refuse(403, "AccessDenied")
        else:
            request.sign()

    folder.put("data/a.jsonl", b'{"text": "so"}')
    if folder.scheme == "gs":
        give_google_key(tmp_path, folder, monkeypatch)
    folder.proxy.fault = lambda request: request.give_token() or public(request)

    assert run(tmp_path, sources=[{"path": f"{folder.uri}/data"}]).records["kept"] == 1
    with pytest.raises(PacklineError, match="access was refused"):
        run(tmp_path, random_chats(3), output={"path": folder.uri})


@in_clouds
def test_a_refusal_is_never_taken_for_a_day_without_data(tmp_path, folder, monkeypatch):
    if folder.scheme == "gs":
        give_google_key(tmp_path, folder, monkeypatch)
    folder.proxy.fault = lambda request: (
        request.give_token() or request.refuse(403 if "Authorization" in request.headers else 404, "No")
    )

    with pytest.raises(PacklineError, match="access was refused"):
        run(tmp_path, sources=[{"path": f"{folder.uri}/a.jsonl"}])


@in_clouds
def test_a_missing_file_or_bucket_is_named(tmp_path, folder):
    missing = f"{folder.scheme}://missing/a"
    for keys, said in [
        ({"sources": [{"path": f"{folder.uri}/a"}]}, "/a does not exist"),
        ({"sources": [{"path": missing}]}, "the (bucket|container) does not exist"),
        ({"output": {"path": missing}}, "the (bucket|container) does not exist"),
    ]:
        with pytest.raises(RecipeError, match=said):
            run(tmp_path, random_chats(3), **keys)


@on("s3")
def test_images_are_read_from_a_bucket_and_copied_into_one(tmp_path, folder):
    names = ["a b.jpg", "more/../a b.jpg", f"{folder.uri}/data/more/b.jpg", "gone.jpg", "../private.jpg"]
    folder.put("data/chats.jsonl", "\n".join(json.dumps(asking(name)) for name in names).encode())
    for seed, name in enumerate(["data/a b.jpg", "data/more/b.jpg", "private.jpg"]):
        folder.put(name, picture(seed=seed))
    keys = {"sources": [{"path": f"{folder.uri}/data/chats.jsonl"}], "output": {"path": f"{folder.uri}/out"}}

    first, again = (run_with_images(tmp_path, **keys) for _ in range(2))
    folder.put("data/more/b.jpg", picture(seed=7))
    changed = run_with_images(tmp_path, **keys)

    assert (first.records["rejected"], support.built(again)) == ({"bad_image": 2}, {})
    for result, seed in [(first, 1), (changed, 7)]:
        assert sorted(folder.files(f"{result.output}/images").values()) == sorted(
            [picture(), picture(seed=seed)]
        )
