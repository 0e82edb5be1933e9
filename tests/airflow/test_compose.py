import json
import re
import subprocess
from types import SimpleNamespace

import httpx
import pytest

import packline
from tests.airflow.api import Api
from tests.airflow.compose import Stack, config
from tests.support import copy_working_tree, messy_lines, need_spark, version_bytes, write_recipe

pytestmark = pytest.mark.slow


@pytest.fixture
def clone(tmp_path):
    return copy_working_tree(tmp_path / "clone")


def make_secrets(clone):
    subprocess.run(["make", ".env"], cwd=clone, check=True)
    lines = (clone / ".env").read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if "UID" not in line)


def test_compose_takes_the_file_only_with_secrets_of_ones_own(clone):
    assert "make .env" in config(clone).stderr
    first = make_secrets(clone)
    (clone / ".env").unlink()

    secrets, described = make_secrets(clone), config(clone)

    assert (described.returncode, described.stderr) == (0, "")
    assert not set(first.values()) & set(secrets.values())
    assert (clone / ".env").stat().st_mode & 0o777 == 0o600
    for name, service in json.loads(described.stdout)["services"].items():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert "healthcheck" in service or name == "init"
        if name != "postgres":
            assert service["build"]["context"] == str(clone)
            assert [(each["source"], each["target"]) for each in service["volumes"]] == [
                (str(clone), "/shared")
            ]
        for key, value in service.get("environment", {}).items():
            if re.search("(SECRET|KEY|PASSWORD|ALCHEMY_CONN)$", key):
                assert any(secret in value for secret in secrets.values()), key


def test_the_hubs_token_reaches_the_service_that_runs_tasks_and_no_other(clone):
    make_secrets(clone)
    with (clone / ".env").open("a") as file:
        file.write("HF_TOKEN=hf_made_up\n")

    services = json.loads(config(clone).stdout)["services"]

    assert [name for name, each in services.items() if "hf_made_up" in str(each)] == ["scheduler"]


def test_the_image_gets_all_that_it_copies_and_nothing_else(clone):
    lines = (clone / "Dockerfile").read_text().splitlines()
    copied = {path for line in lines if line.startswith("COPY") for path in line.split()[1:-1]}

    assert all((clone / path).exists() for path in copied)
    assert set(re.findall(r"(?m)^!(.*)", (clone / ".dockerignore").read_text())) == copied


def test_its_services_take_a_dag_run_through_the_cluster_to_the_bytes_of_a_local_run(clone, tmp_path):
    need_spark()
    secrets, (lines, _) = make_secrets(clone), messy_lines(60)
    settings = {"max_rejected": 0.5, "shards": {"source_size": 4000}, "airflow": {"retries": 0}}
    local = packline.run(write_recipe(tmp_path / "local", lines, output={"format": "arrow"}, **settings))
    (clone / "recipes" / "example.yaml").unlink()
    # Each task that has work takes half a minute to get its executors, so the first stages are done already.
    packline.run(write_recipe(clone / "recipes", lines, **settings))

    with Stack(clone, tmp_path) as stack:
        stack.up()
        logs = clone / ".airflow" / "compose" / "logs"
        api = Api(stack.address("api-server"), logs, "admin", secrets["ADMIN_PASSWORD"])
        api.trigger("test", "first", format="arrow")
        api.succeeded("test", 1)

        result = api.result("test", "first", "verify")
        assert result["records"] == local.records
        assert version_bytes(SimpleNamespace(**result)) == version_bytes(local)
        assert "<h1>test</h1>" in api.report("test", "first").text
        assert "Report:" in json.dumps(api.call(f"{api.task('test', 'first', 'verify')}/logs/1"))
        cluster = httpx.get(f"{stack.address('spark-master')}/json/", trust_env=False).json()
        assert cluster["aliveworkers"] == 2
        assert [app["name"] for app in cluster["completedapps"]] == ["packline test"] * 2

    logged = "".join(path.read_text() for path in [*tmp_path.glob("*/log"), *logs.rglob("*.log")])
    assert not [name for name, secret in secrets.items() if secret in logged]
