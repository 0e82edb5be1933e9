"""What a newcomer does first."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, copy_working_tree

pytestmark = pytest.mark.slow


@pytest.fixture
def checkout(tmp_path):
    """The working tree as a repository of its own."""
    folder = copy_working_tree(tmp_path / "checkout")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Copy"]):
        subprocess.run(["git", *step], cwd=folder, check=True)
    return folder


def test_a_clean_install_of_the_wheel_built_from_a_git_url_runs_the_example(tmp_path, checkout):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    pip = [tmp_path / "env" / "bin" / "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, f"git+{checkout.as_uri()}"], check=True)
    [wheel] = tmp_path.glob("packline-*.whl")
    subprocess.run(
        [*pip, "install", "--no-compile", "-c", ROOT / "requirements" / "dev.txt", wheel], check=True
    )
    for name in ("recipes", "examples"):
        shutil.move(checkout / name, tmp_path / name)
    shutil.rmtree(checkout)

    command = [tmp_path / "env" / "bin" / "packline", "run", "recipes/example.yaml", "--json"]
    result = json.loads(subprocess.check_output([*command, "--set=shards.source_size=4KB"], cwd=tmp_path))

    assert (result["records"]["kept"], result["records"]["rejected"]) == (39, {"no_reply": 1})
    assert not list(tmp_path.glob("env/lib/*/site-packages/pyspark"))


def test_the_demo_says_when_there_is_no_java_and_uses_the_local_engine(checkout):
    environment = os.environ | {"JAVA_HOME": str(checkout)}

    printed = subprocess.check_output(
        [sys.executable, checkout / "examples" / "demo.py"], env=environment, text=True
    )

    [records] = checkout.glob("out/example/*/train-00000-of-00001.parquet")
    assert "Using the local engine" in printed
    assert f"The records are in {records.parent}" in printed
