"""Amazon S3, and servers that speak its protocol. boto3 finds the credentials and the endpoint."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from packline.errors import PacklineError, RecipeError, TransientError
from packline.storage.base import Entry, Upload
from packline.storage.remote.bucket import (
    ABSENT,
    CHUNK_BYTES,
    PAGE_KEYS,
    REQUESTS_AT_ONCE,
    Download,
    Expired,
    Head,
    Interrupted,
    NoCredentials,
    Outdated,
    Page,
    Refused,
    WritableBucket,
    error_for,
    first_and_size,
    no_bucket,
    range_header,
    request_failed,
)
from packline.storage.remote.place import WritablePlace

# Amazon's error codes. The temporary errors listed here have an HTTP status that usually means a bad request.
_TEMPORARY = {"BadDigest", "IncompleteBody", "NoSuchUpload", "OperationAborted", "RequestTimeout"}
_EXPIRED = {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"}
# AWS_ROLE_ARN can't serve here: on Kubernetes it names the pod's own role, from which this role is assumed.
ROLE_VARIABLES = {
    "RoleArn": "PACKLINE_AWS_ROLE_ARN",
    "ExternalId": "PACKLINE_AWS_EXTERNAL_ID",
    "RoleSessionName": "PACKLINE_AWS_ROLE_SESSION_NAME",
}


class S3Bucket(WritableBucket):
    variables, extra = ("AWS_", "PACKLINE_AWS_"), "s3"

    def __init__(self, root: str, variables: Mapping[str, str], signed: bool) -> None:
        from botocore import UNSIGNED
        from botocore.config import Config

        config = Config(
            retries={"mode": "standard"},
            connect_timeout=10,
            max_pool_connections=REQUESTS_AT_ONCE,
            signature_version=None if signed else UNSIGNED,
        )
        endpoint = variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
        self._name = root.partition("://")[2]
        try:
            self._s3 = _session(variables, signed).client("s3", config=config, endpoint_url=endpoint or None)
        except ValueError:
            raise RecipeError("AWS_ENDPOINT_URL is not a URL. Write it like https://host:9000.") from None

    def head(self, key: str) -> Head:
        try:
            found = self._s3.head_object(Bucket=self._name, Key=key)
        except self._s3.exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] not in (400, 401, 403):
                raise
            # A reply to HEAD has no body, and so no error code. The refusal of a GET names the cause.
            found = self._s3.get_object(Bucket=self._name, Key=key)
            found["Body"].close()
        writer = next((value for name, value in found["Metadata"].items() if name.lower() == "writer"), "")
        return Head(found["ContentLength"], found["ETag"], found["LastModified"].timestamp(), writer)

    def page(self, prefix: str, shallow: bool, token: str | None) -> Page:
        query = _given(Delimiter=shallow and "/", ContinuationToken=token)
        page = self._s3.list_objects_v2(Bucket=self._name, Prefix=prefix, MaxKeys=PAGE_KEYS, **query)
        return Page(
            [
                Entry(each["Key"], each["Size"], each["LastModified"].timestamp())
                for each in page.get("Contents", [])
            ],
            [each["Prefix"] for each in page.get("CommonPrefixes", [])],
            page["NextContinuationToken"] if page.get("IsTruncated") else None,
        )

    @contextmanager
    def get(self, key: str, start: int, stop: int | None, tag: str) -> Iterator[Download]:
        part = _given(Range=range_header(start, stop), IfMatch=tag)
        found = self._s3.get_object(Bucket=self._name, Key=key, **part)
        with closing(found["Body"]) as body:
            first, size = first_and_size(found.get("ContentRange"), found.get("ContentLength", 0))
            yield Download(found["ETag"], first, size, body.iter_chunks(CHUNK_BYTES))

    def put(self, key: str, data: bytes, tag: str | None = None, writer: str = "") -> None:
        more = _given(IfMatch=tag, IfNoneMatch=tag == ABSENT and "*", Metadata=writer and {"writer": writer})
        self._s3.put_object(Bucket=self._name, Key=key, Body=data, **more)

    def upload(self, key: str, path: Path) -> None:
        with path.open("rb") as file:
            self._s3.upload_fileobj(file, self._name, key)

    def copy(self, key: str, target: str) -> None:
        self._s3.copy({"Bucket": self._name, "Key": key}, self._name, target)

    def delete(self, key: str) -> None:
        self._s3.delete_object(Bucket=self._name, Key=key)

    def unfinished_uploads(self, prefix: str) -> list[Upload]:
        pages = self._s3.get_paginator("list_multipart_uploads").paginate(Bucket=self._name, Prefix=prefix)
        return [self._with_parts(each) for page in pages for each in page.get("Uploads", [])]

    def _with_parts(self, upload: dict[str, Any]) -> Upload:
        key, upload_id = upload["Key"], upload["UploadId"]
        pages = self._s3.get_paginator("list_parts").paginate(Bucket=self._name, Key=key, UploadId=upload_id)
        parts = [part for page in pages for part in page.get("Parts", [])]
        times = filter(None, [upload.get("Initiated"), *(part["LastModified"] for part in parts)])
        last = max((each.timestamp() for each in times), default=float("inf"))
        return Upload(Entry(key, sum(part["Size"] for part in parts), last), upload_id)

    def abort(self, upload: Upload) -> None:
        try:
            self._s3.abort_multipart_upload(Bucket=self._name, Key=upload.file.name, UploadId=upload.id)
        except self._s3.exceptions.NoSuchUpload:
            return

    @staticmethod
    def explain(place: str, error: Exception) -> Exception | None:
        from botocore import exceptions as errors
        from botocore.parsers import ResponseParserError
        from urllib3.exceptions import HTTPError  # botocore doesn't wrap a TLS error during a download

        cut_off = (errors.HTTPClientError, errors.IncompleteReadError, HTTPError, ResponseParserError)
        logged_out = (errors.SSOError, errors.TokenRetrievalError, getattr(errors, "LoginError", ()))
        if isinstance(error, errors.ClientError):
            return _explain_reply(place, error.operation_name, error.response)
        if isinstance(error, errors.NoCredentialsError):
            return NoCredentials(_no_credentials(place))
        if isinstance(error, errors.PartialCredentialsError | errors.ProfileNotFound):
            return RecipeError(_no_credentials(place))
        if isinstance(error, errors.CredentialRetrievalError):
            return TransientError(
                f"{place}: the AWS credentials could not be fetched. Check the profile's credential_process, "
                "or the machine's role."
            )
        # botocore has no class for the second case.
        if isinstance(error, logged_out) or (type(error) is RuntimeError and "still expired" in str(error)):
            return _expired(place)
        if isinstance(error, (errors.ConnectionError, *cut_off)):
            return Interrupted(request_failed(place, error, "AWS_ENDPOINT_URL"))
        if isinstance(error, errors.BotoCoreError):
            return TransientError(request_failed(place, error, "AWS_ENDPOINT_URL"))
        return None


class S3Place(WritablePlace):
    bucket = S3Bucket


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value}


def _session(variables: Mapping[str, str], signed: bool) -> Any:
    import boto3

    # boto3 reads the process's variables itself, and knows more of them, such as when the keys expire.
    names = {
        "aws_access_key_id": "AWS_ACCESS_KEY_ID",
        "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
        "aws_session_token": "AWS_SESSION_TOKEN",
        "profile_name": "AWS_PROFILE",
        "region_name": "AWS_DEFAULT_REGION",
    }
    are_own = all(variables.get(name) == os.environ.get(name) for name in names.values())
    session = boto3.Session(**({} if are_own else {key: variables.get(name) for key, name in names.items()}))
    role = _given(**{key: variables.get(name) for key, name in ROLE_VARIABLES.items()})
    if not (signed and "RoleArn" in role):
        return session
    return _in_role(session, role, variables.get("AWS_ENDPOINT_URL_STS") or variables.get("AWS_ENDPOINT_URL"))


def _in_role(session: Any, role: dict[str, str], endpoint: str | None) -> Any:
    """A session that assumes the role with `session`'s credentials, and does so again before they expire."""
    import boto3
    import botocore.session
    from botocore.credentials import CredentialProvider, CredentialResolver, DeferredRefreshableCredentials

    sts = session.client("sts", session.region_name or "us-east-1", endpoint_url=endpoint or None)

    def assume() -> dict[str, str]:
        given = sts.assume_role(**{"RoleSessionName": "packline"} | role)["Credentials"]
        return {
            "access_key": given["AccessKeyId"],
            "secret_key": given["SecretAccessKey"],
            "token": given["SessionToken"],
            "expiry_time": given["Expiration"].isoformat(),
        }

    provider = CredentialProvider()
    provider.load = lambda: DeferredRefreshableCredentials(assume, "assume-role")
    core = botocore.session.get_session()
    core.register_component("credential_provider", CredentialResolver([provider]))
    return boto3.Session(botocore_session=core, region_name=session.region_name)


def _explain_reply(place: str, operation: str, reply: dict[str, Any]) -> Exception:
    """The code is checked before the status: an expired token has status 400, and an archived object 403."""
    status = reply["ResponseMetadata"]["HTTPStatusCode"]
    code = reply.get("Error", {}).get("Code") or str(status)
    if code in _EXPIRED:
        return _expired(place)
    if code in _TEMPORARY or code == "Throttling":
        status = 503
    if operation.startswith("AssumeRole") and status < 500:
        return Refused(
            f"{place}: the role could not be assumed ({code}). Check its ARN and external id, and that it "
            "trusts the credentials that packline starts with."
        )
    if code == "InvalidObjectState":
        return PacklineError(
            f"{place} is archived, as in S3 Glacier, and can't be read. Restore it with `aws s3api "
            "restore-object`, and run again once that has finished, which can take hours."
        )
    if code == "NoSuchBucket":
        return no_bucket(place)
    if code == "RequestTimeTooSkewed":
        return PacklineError(f"{place}: this machine's clock is too far from the server's. Set the clock.")
    if code == "ConditionalRequestConflict":
        return Outdated()
    settings = "the AWS credentials", "the name, AWS_DEFAULT_REGION and AWS_ENDPOINT_URL"
    return error_for(place, 403 if code == "InvalidToken" else status, code, *settings)


def _no_credentials(place: str) -> str:
    return (
        f"{place}: no AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
        "AWS_PROFILE."
    )


def _expired(place: str) -> Expired:
    return Expired(
        f"{place}: the AWS credentials have expired. Renew them, as with `aws sso login` or a new "
        "AWS_SESSION_TOKEN, and run again. For a long job, use a role or a profile that renews itself."
    )
