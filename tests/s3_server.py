"""A real S3 server on loopback: SeaweedFS."""

import json
import os
import random
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, suppress

import pytest

from tests.support import need_program

KEY, SECRET = "test-key", "test-secret-0123456789"
_SERVICES = ["s3", "master", "volume", "filer"]


def _free_ports():
    """One for each service, which also takes the port 10,000 higher. All are below those that Linux lends."""
    while True:
        ports = random.SystemRandom().sample(range(12_000, 22_000), len(_SERVICES))
        with suppress(OSError), ExitStack() as taken:
            for port in [*ports, *(port + 10_000 for port in ports)]:
                taken.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return dict(zip(_SERVICES, ports, strict=True))


_PORTS = _free_ports()


def point_aws_at_loopback():
    """No test may use the developer's own credentials, or look for any on the network."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ |= {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{_PORTS['s3']}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A boto3 client for the server. That is not kept for longer, since it sometimes spins when idle."""
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    weed = need_program("weed", "SeaweedFS, which `make test-slow` installs with micromamba")
    folder = tmp_path_factory.mktemp("s3")
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    command = [
        *(weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-s3", f"-s3.config={folder}/users.json", "-s3.port.iceberg=0"),
        *(
            "-master.volumeSizeLimitMB=4096",
            "-master.telemetry=false",
            "-master.peers=none",
            "-volume.max=50",
        ),
        *(f"-{service}.port={port}" for service, port in _PORTS.items()),
    ]
    # One volume and no peers, since it holds back writes for seconds while it waits for more of either.
    environment = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env=environment) as server,
    ):
        try:
            client, deadline = boto3.client("s3"), time.monotonic() + 90
            while True:
                with suppress(BotoCoreError, ClientError):
                    client.create_bucket(Bucket="tests")
                with suppress(BotoCoreError, ClientError):
                    client.put_object(Bucket="tests", Key="ready", Body=b"yes")
                    break
                assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.2)
            yield client
        finally:
            server.kill()


@pytest.fixture
def bucket(s3):
    """The URI of an empty folder in the bucket `tests`."""
    return f"s3://tests/{uuid.uuid4().hex}"
