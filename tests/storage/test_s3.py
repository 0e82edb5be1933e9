"""What is particular to S3: its errors, its credentials, servers that differ from Amazon's, and uploads."""

import io
import time
from pathlib import Path
from urllib.parse import parse_qsl

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import packline
from packline import PacklineError, Reader, RecipeError
from packline.cleanup import Sweep, clear
from packline.errors import TransientError
from packline.storage import place_of
from tests import support
from tests.s3_server import KEY, SECRET
from tests.storage.clouds import on
from tests.storage.test_every_storage import DATA
from tests.support import random_chats, run

pytestmark = [pytest.mark.slow, on("s3")]


@pytest.mark.parametrize(
    ("path", "secret", "said"),
    [
        ("s3://tests/ready", "wrong-secret", "access was refused"),
        ("s3://tests/ready", "", "no AWS credentials were found"),
        (f"s3://key:{SECRET}@tests/ready", SECRET, "Credentials and endpoints go in"),
    ],
)
def test_a_fault_is_named_and_no_secret_is_shown(tmp_path, folder, monkeypatch, path, secret, said):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", secret and KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)

    with pytest.raises(PacklineError, match=said) as caught:
        run(tmp_path, sources=[{"path": path}])

    assert not secret or secret not in str(caught.value)


def test_a_public_bucket_needs_no_credentials(tmp_path, folder, monkeypatch):
    folder.put("a.jsonl", b'{"text": "so"}')
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    folder.proxy.fault = lambda request: request.sign()

    assert run(tmp_path, sources=[{"path": f"{folder.uri}/*.jsonl"}]).records["kept"] == 1


def test_a_role_is_assumed_and_assumed_again_before_it_expires(folder, monkeypatch):
    """The mock answers as STS's documentation says. The server takes only the role's keys."""
    asked = []

    def sts(request):
        if request.command != "POST":
            assert request.headers["X-Amz-Security-Token"] == "of-the-role"
            return request.answer(*request.forward(without=["X-Amz-Security-Token"]))
        asked.append(dict(parse_qsl(request.body.decode())))
        if "Credential=first/" not in request.headers["Authorization"] or asked[-1]["ExternalId"] != "id":
            return request.answer(
                403, {}, b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"
            )
        expiry = time.strftime(
            "%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + (60 if len(asked) < 2 else 3600))
        )
        keys = {
            "AccessKeyId": KEY,
            "SecretAccessKey": SECRET,
            "SessionToken": "of-the-role",
            "Expiration": expiry,
        }
        reply = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
        for name in ("Credentials", "AssumeRoleResult", "AssumeRoleResponse"):
            reply = f"<{name}>{reply}</{name}>"
        return request.answer(200, {}, reply.encode())

    folder.put("a", b"data")
    folder.proxy.fault, place = sts, place_of(f"{folder.uri}/a")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "first")
    monkeypatch.setenv("PACKLINE_AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/a")
    monkeypatch.setenv("PACKLINE_AWS_EXTERNAL_ID", "id")

    assert [place.read_bytes() for _ in range(4)] == [b"data"] * 4
    assert [each["RoleArn"] for each in asked] == ["arn:aws:iam::123456789012:role/a"] * 2
    monkeypatch.setenv("PACKLINE_AWS_EXTERNAL_ID", "wrong")
    with pytest.raises(PacklineError, match="the role could not be assumed"):
        place.write_bytes(b"")


def test_gc_aborts_only_its_own_uploads_and_only_when_they_have_expired(tmp_path, s3, folder):
    out, store = place_of(f"{folder.uri}/out"), place_of(f"{folder.uri}/store")
    version = run(tmp_path, random_chats(3), store=str(store), output={"path": str(out)}).fingerprint
    ours = [
        out / version / "train-00000-of-00001.parquet",
        store / f"export/ab/{'ab' * 16}.0123456789abcdef.arrow",
    ]
    for place in [*ours, out / "notes.tar"]:
        upload = s3.create_multipart_upload(Bucket="tests", Key=place.key)["UploadId"]
        s3.upload_part(Bucket="tests", Key=place.key, UploadId=upload, PartNumber=1, Body=b"12345")

    def gc(hours, dry_run=False):
        clear(out, store, None, sweep := Sweep(hours, dry_run=dry_run))
        left = s3.list_multipart_uploads(Bucket="tests", Prefix=out.parent.key)["Uploads"]
        return sweep.bytes["unfinished uploads"], len(left), sweep.notes

    assert [gc(1), gc(-1, dry_run=True), gc(-1)] == [(0, 3, set()), (10, 3, set()), (10, 1, set())]
    folder.proxy.fault = lambda request: "uploads" in request.path and request.refuse(403, "AccessDenied")
    assert "s3:ListBucketMultipartUploads" in min(gc(-1)[2])


def test_a_dataframe_is_exported(spark, folder):
    files = packline.export(spark.range(10, numPartitions=2), folder.uri, format="parquet")

    tables = [pq.read_table(io.BytesIO(folder.get(file.path))) for file in files]
    assert pa.concat_tables(tables)["id"].to_pylist() == list(range(10))
    assert set(folder.files()) == {".packline-export.json", *(Path(file.path).name for file in files)}


def test_verify_and_inspect_read_an_output(tmp_path, folder):
    out = f"{folder.uri}/out"
    result = run(tmp_path, [{"text": "so"}, {"text": "why"}], output={"path": out, "trainer": "megatron"})
    index = result.splits["train"]["files"][0].replace(".bin", ".idx")

    assert support.packline("verify", out).returncode == 0
    assert "line 2" in support.packline("inspect", out, "--row", 1).stdout
    assert f"Path('{result.fingerprint}')" in support.printed_lines(result)
    folder.put(index.removeprefix(f"{folder.uri}/"), folder.get(index)[::-1])
    assert f"{index} does not have the checksum" in support.packline("verify", result.output).stderr


def test_a_server_that_ignores_if_match_never_joins_two_versions(folder):
    def replace_midway(request):
        reply = request.forward(without=["If-Match"])
        if request.tries == 1:
            folder.put("a", DATA[::-1])
        request.answer(*reply, most=1_000_000 if request.tries == 1 else None)

    folder.put("a", DATA)
    folder.proxy.fault = replace_midway

    assert place_of(f"{folder.uri}/a").read_bytes() == DATA[::-1]


@pytest.mark.parametrize("start", [0, 2])
def test_a_server_that_ignores_range_is_refused(folder, start):
    folder.put("a", b"abcdef")
    folder.proxy.fault = lambda request: request.answer(*request.forward(without=["Range"]))

    with pytest.raises(PacklineError, match="ignores `Range`"):
        place_of(f"{folder.uri}/a").read_range(start, 4)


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
    tmp_path, folder, status, code, said, may_pass
):
    folder.proxy.fault = lambda request: request.refuse(status, code)

    for use in (
        lambda: run(tmp_path, sources=[{"path": f"{folder.uri}/a.jsonl"}]),
        lambda: run(tmp_path, random_chats(3), output={"path": folder.uri}),
        lambda: Reader(folder.uri, batch_size=1),
    ):
        with pytest.raises(PacklineError, match=said) as caught:
            use()
        assert isinstance(caught.value, TransientError) == may_pass


def test_credentials_that_say_when_they_expired_get_the_same_remedy(folder, monkeypatch):
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", "2020-01-01T00:00:00Z")

    with pytest.raises(PacklineError, match="credentials have expired"):
        Reader(folder.uri, batch_size=1)


def test_a_credentials_file_that_was_renewed_is_read_again(tmp_path, folder, monkeypatch):
    folder.put("a", b"data")
    keys = f"[default]\naws_access_key_id={KEY}\naws_secret_access_key={SECRET}\n"
    (file := tmp_path / "credentials").write_text(keys + "aws_session_token=old\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    def expire(request):
        if request.headers["X-Amz-Security-Token"]:
            file.write_text(keys)
            request.refuse(400, "ExpiredToken")

    folder.proxy.fault = expire

    assert place_of(f"{folder.uri}/a").read_bytes() == b"data"


def test_an_archived_object_is_named_with_the_way_to_restore_it(tmp_path, folder):
    folder.put("data/old.jsonl", b'{"text": "so"}')
    output = run(tmp_path, random_chats(9), output={"path": f"{folder.uri}/out"}).output

    def archived(request):  # as at Amazon, HEAD still succeeds
        if request.is_download and request.path.endswith((".jsonl", ".parquet")):
            request.refuse(403, "InvalidObjectState")

    folder.proxy.fault = archived

    for name, use in {
        "old.jsonl": lambda: run(tmp_path, sources=[{"path": f"{folder.uri}/data"}]),
        "parquet": lambda: list(Reader(output, batch_size=1)),
    }.items():
        with pytest.raises(PacklineError, match=rf"{name} is archived.*restore-object") as caught:
            use()
        assert not isinstance(caught.value, TransientError)


@pytest.mark.parametrize(
    "fault",
    [
        lambda request: request.refuse(501, "NotImplemented"),
        lambda request: request.refuse(412, "PreconditionFailed"),
        lambda request: request.answer(*request.forward(without=["If-Match"])),
        lambda request: request.answer(*request.forward(without=["If-None-Match"])),
    ],
    ids=["501", "always 412", "ignores If-Match", "ignores If-None-Match"],
)
def test_a_server_without_conditional_puts_is_refused_before_any_work(tmp_path, folder, fault):
    folder.proxy.fault = lambda request: request.is_conditional_put and fault(request)

    with pytest.raises(RecipeError, match="does not honour conditional puts"):
        run(tmp_path, random_chats(3), store="store", output={"path": folder.uri})
    with pytest.raises(RecipeError, match="does not honour conditional puts"):
        next(packline.snapshot(lambda: pytest.fail("the batches were made"), folder.uri))

    assert not folder.files() and not (tmp_path / "store" / "export").exists()
    assert run(tmp_path, store=folder.uri).records["kept"] == 3  # as the remedy says
