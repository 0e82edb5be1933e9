"""What a flaky network, a busy server and a wrong set-up do to a run in S3."""

import gzip
import io
import json
import os
import random
import threading
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import packline
from packline import PacklineError, Reader, RecipeError
from packline.errors import TransientError
from packline.storage import place_of, s3_client
from tests.s3_server import KEY, SECRET
from tests.storage.proxy import Proxy
from tests.storage.test_s3 import get, objects, put
from tests.support import random_chats, run, version_bytes

pytestmark = pytest.mark.slow

DATA = random.Random(0).randbytes(5_000_000)


@pytest.fixture
def proxy(s3, monkeypatch):
    """packline goes through it, and `s3` straight to the server. The waits between tries are left out."""
    with Proxy(urlsplit(os.environ["AWS_ENDPOINT_URL"]).port) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(s3_client, "PAUSE_SECONDS", [0] * len(s3_client.PAUSE_SECONDS))
        monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
        yield server
        server.shutdown()


def slow_down(request):
    if request.tries % 6:  # five times in a row, which is more than boto3 tries
        request.refuse(503, "SlowDown")


def cut_off(request):
    if request.command == "GET" and request.tries % 3:
        request.cut_off()


def lose_replies(request):
    if request.tries % 2:
        request.lose_reply()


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


@pytest.mark.parametrize("fault", [slow_down, cut_off, lose_replies])
def test_a_run_and_a_reader_get_through_faults_with_the_same_bytes(tmp_path, s3, bucket, proxy, fault):
    table = pa.Table.from_pylist(random_chats(40, seed=1))
    pq.write_table(table, parquet := io.BytesIO(), row_group_size=20)
    with pa.ipc.new_file(arrow := io.BytesIO(), table.schema) as writer:
        writer.write(table)
    lines = "\n".join(map(json.dumps, random_chats(30, seed=2))).encode()
    files = {"a.jsonl": lines, "b.parquet": parquet.getvalue(), "c.arrow": arrow.getvalue()}
    (tmp_path / "data").mkdir()
    for name, data in (files | {"d.jsonl.gz": gzip.compress(lines)}).items():
        put(s3, f"{bucket}/data/{name}", data)
        (tmp_path / "data" / name).write_bytes(data)
    local = run(tmp_path)
    proxy.fault = fault

    places = {"sources": [{"path": f"{bucket}/data"}], "output": {"path": f"{bucket}/out"}}
    result = run(tmp_path / "remote", store=f"{bucket}/store", **places)

    assert objects(s3, result.output) == version_bytes(local)
    expected, found = (
        [batch["input_ids"].tolist() for batch in Reader(output, batch_size=2)]
        for output in (local.output, f"{bucket}/out")
    )
    assert found == expected != []


@pytest.mark.parametrize("way", WAYS_TO_READ)
def test_a_download_goes_on_where_it_stopped_however_often_it_is_cut_off(s3, bucket, proxy, way):
    put(s3, f"{bucket}/a", DATA)
    proxy.fault = lambda request: request.answer(*request.forward(), most=300_000)

    assert WAYS_TO_READ[way](place_of(f"{bucket}/a")) == DATA


@pytest.mark.parametrize("ignored", [[], ["If-Match"]])
@pytest.mark.parametrize("new", [DATA[::-1], b"short"], ids=["as long", "shorter"])
@pytest.mark.parametrize("way", ["whole", "copy", "stream"])
def test_a_download_never_joins_two_versions_of_an_object(s3, bucket, proxy, way, new, ignored):
    def replace_midway(request):
        reply = request.forward(ignored)
        if is_first := request.is_download and request.tries == 1:
            put(s3, f"{bucket}/a", new)
        request.answer(*reply, most=1_000_000 if is_first else None)

    put(s3, f"{bucket}/a", DATA)
    proxy.fault = replace_midway

    if way == "stream":  # whose reader may have used the start already
        with pytest.raises(TransientError, match="changed while"):
            streamed(place_of(f"{bucket}/a"))
    else:
        assert WAYS_TO_READ[way](place_of(f"{bucket}/a")) == new


def test_a_range_has_only_the_bytes_that_were_asked_for(s3, bucket, proxy):
    put(s3, f"{bucket}/a", b"abcdef")
    place = place_of(f"{bucket}/a")

    assert [place.read_range(*ends) for ends in [(2, 2), (4, 9), (7, 9)]] == [b"", b"ef", b""]
    proxy.fault = lambda request: request.answer(*request.forward(without=["Range"]))
    with pytest.raises(PacklineError, match="ignores `Range`"):
        place.read_range(2, 4)


def test_many_lookups_at_once_outlast_throttling_and_a_listing_keeps_every_page(s3, bucket, proxy):
    folder, names = place_of(bucket), [f"{number:04}" for number in range(1010)]
    folder.each(lambda name: put(s3, f"{bucket}/{name}", b"x"), names)
    proxy.fault = slow_down

    assert [entry.name for entry in folder.walk()] == list(folder.children()) == names
    assert all(folder.each(lambda name: (folder / name).state(), names[:100]))


@pytest.mark.parametrize("fault", [slow_down, lose_replies])
def test_a_file_that_is_uploaded_in_parts_arrives_whole(s3, bucket, proxy, fault):
    def spoil_the_first_tries(request):
        if request.tries < 3 and len(proxy.tries) < 5:
            fault(request)

    proxy.fault = spoil_the_first_tries

    with place_of(f"{bucket}/a").staged() as path:
        path.write_bytes(DATA * 2)

    assert get(s3, f"{bucket}/a") == DATA * 2


def test_a_swap_whose_reply_is_lost_is_applied_once(s3, bucket, proxy):
    proxy.fault = lambda request: request.command == "PUT" and lose_replies(request)

    for _ in range(3):
        place_of(f"{bucket}/count").swap(lambda old: b"%d" % (int(old or 0) + 1))

    assert get(s3, f"{bucket}/count") == b"3"


@pytest.mark.parametrize(
    ("status", "code", "said", "may_pass"),
    [
        (400, "ExpiredToken", "credentials have expired. Renew them", True),
        (400, "TokenRefreshRequired", "credentials have expired. Renew them", True),
        (400, "InvalidToken", "Check the AWS credentials", False),
        (403, "RequestTimeTooSkewed", "Set the clock", False),
        (400, "AuthorizationHeaderMalformed", "AWS_DEFAULT_REGION", False),
        (503, "SlowDown", "kept answering", True),
    ],
)
def test_a_refusal_gets_its_remedy_though_a_reply_to_head_names_no_cause(
    tmp_path, bucket, proxy, status, code, said, may_pass
):
    proxy.fault = lambda request: request.refuse(status, code)

    for use in (
        lambda: run(tmp_path, sources=[{"path": f"{bucket}/a.jsonl"}]),
        lambda: run(tmp_path, random_chats(3), output={"path": bucket}),
        lambda: Reader(bucket, batch_size=1),
    ):
        with pytest.raises(PacklineError, match=said) as caught:
            use()
        assert isinstance(caught.value, TransientError) == may_pass


def test_credentials_that_say_when_they_expired_get_the_same_remedy(bucket, proxy, monkeypatch):
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", "2020-01-01T00:00:00Z")

    with pytest.raises(PacklineError, match="credentials have expired"):
        Reader(bucket, batch_size=1)


def test_a_credentials_file_that_was_renewed_is_read_again(tmp_path, s3, bucket, proxy, monkeypatch):
    put(s3, f"{bucket}/a", b"data")
    keys = f"[default]\naws_access_key_id={KEY}\naws_secret_access_key={SECRET}\n"
    (file := tmp_path / "credentials").write_text(keys + "aws_session_token=old\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    def expire(request):
        if request.headers["X-Amz-Security-Token"]:
            file.write_text(keys)
            request.refuse(400, "ExpiredToken")

    proxy.fault = expire

    assert place_of(f"{bucket}/a").read_bytes() == b"data"


def test_an_archived_object_is_named_with_the_way_to_restore_it(tmp_path, s3, bucket, proxy):
    put(s3, f"{bucket}/data/old.jsonl", b'{"text": "so"}')
    output = run(tmp_path, random_chats(9), output={"path": f"{bucket}/out"}).output

    def archived(request):  # as at Amazon, HEAD still succeeds
        if request.is_download and request.path.endswith((".jsonl", ".parquet")):
            request.refuse(403, "InvalidObjectState")

    proxy.fault = archived

    for name, use in {
        "old.jsonl": lambda: run(tmp_path, sources=[{"path": f"{bucket}/data"}]),
        "parquet": lambda: list(Reader(output, batch_size=1)),
    }.items():
        with pytest.raises(PacklineError, match=rf"{name} is archived.*restore-object") as caught:
            use()
        assert not isinstance(caught.value, TransientError)


@pytest.mark.parametrize(
    "fault",
    [
        lambda request: request.refuse(501, "NotImplemented"),
        lambda request: request.refuse(400, "InvalidArgument"),
        lambda request: request.refuse(412, "PreconditionFailed"),
        lambda request: request.answer(*request.forward(without=["If-Match"])),
        lambda request: request.answer(*request.forward(without=["If-None-Match"])),
    ],
    ids=["501", "400", "always 412", "ignores If-Match", "ignores If-None-Match"],
)
def test_a_server_without_conditional_puts_is_refused_before_any_work(tmp_path, s3, bucket, proxy, fault):
    proxy.fault = lambda request: request.command == "PUT" and request.is_conditional and fault(request)

    with pytest.raises(RecipeError, match="does not honour conditional puts"):
        run(tmp_path, random_chats(3), store="store", output={"path": bucket})
    with pytest.raises(RecipeError, match="does not honour conditional puts"):
        next(packline.snapshot(lambda: pytest.fail("the batches were made"), bucket))

    assert not objects(s3, bucket) and not (tmp_path / "store" / "export").exists()
    assert run(tmp_path, store=bucket).records["kept"] == 3  # as the remedy says
