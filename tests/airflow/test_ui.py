"""`make ui`, with a real scheduler and a real browser. `airflow dags test` hides faults that only those show.

The screenshots are left in the folder that `SCREENSHOTS` names, or else in pytest's own.
"""

import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.airflow.api import Api
from tests.processes import free_port, have_ended, stop, wait_for
from tests.support import chat, copy_working_tree, need_program, write_lines, write_recipe

pytestmark = pytest.mark.slow

TODAY = datetime.now(UTC).date()

# A user's own DAGs. The one scheduled run is that of yesterday's data.
OWN_DAG = """
from airflow.sdk import DAG, Asset, CronDataIntervalTimetable
from packline.airflow import PipelineOperator

with DAG("own", schedule=CronDataIntervalTimetable("@daily", "UTC"), params={"n": 99}):
    PipelineOperator(task_id="all", recipe="own/recipe.yaml", overrides={"pack.length": "{{ params.n }}"})

with DAG("mapped"):
    task = PipelineOperator.partial(task_id="each", recipe="../recipes/example.yaml", outlets=[Asset("each")])
    task.expand(overrides=[{"output.path": "../out/mapped", "engine.kind": "local"}])
"""

# Airflow's simple login has roles, but no rights by DAG.
BY_DAG = """
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

class ByDag(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **rest):
        is_barred = user.username == "guest" and details and details.id == "own"
        return not is_barred and super().is_authorized_dag(user=user, details=details, **rest)
"""


def add_to_the_examples(clone):
    (clone / "recipes" / "broken.yaml").write_text("name: broken\nsauces: []\n")
    (clone / "dags" / "own.py").write_text(OWN_DAG)
    dated = {"sources": [{"path": "{{ ds }}.jsonl"}], "airflow": {"skip_if_empty": True}}
    write_recipe(clone / "dags" / "own", engine={"kind": "local"}, **dated)
    for days_ago, said in {-1: "New", 0: "New", 1: "New", 3: "Old"}.items():
        write_lines(clone / "dags" / "own" / f"{TODAY - timedelta(days_ago)}.jsonl", [chat("Q", said)])
    (home := clone / ".airflow" / "config").mkdir(parents=True)
    (home / "by_dag.py").write_text(BY_DAG)
    users = "auth_manager = by_dag.ByDag\nsimple_auth_manager_users = admin:admin,guest:viewer"
    (home.parent / "airflow.cfg").write_text(f"[core]\n{users}\n")


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    clone = copy_working_tree(tmp_path_factory.mktemp("ui"))
    add_to_the_examples(clone)
    environment = os.environ | {"PORT": str(free_port()), "PACKLINE_ENGINE": "local"}
    printed, logs = clone / "printed", clone / ".airflow" / "logs"
    with printed.open("w") as file:
        command = [sys.executable, clone / "examples" / "ui.py"]
        process = psutil.Popen(command, env=environment, stdout=file, stderr=subprocess.STDOUT)
    try:
        wait_for("Airflow", lambda: "password" in printed.read_text() or process.poll() is not None, 240)
        said = re.search(r"is at (\S+)\n.* the password (\S+)", printed.read_text())
        assert said, printed.read_text()
        address, password = said.groups()
        api = Api(address, logs, "admin", password)
        yield SimpleNamespace(clone=clone, process=process, address=address, password=password, api=api)
    finally:
        stop(process)


@pytest.fixture
def page():
    chromium = need_program("chromium", "Chromium")
    with sync_playwright() as playwright:
        loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[loopback_only])
        page = browser.new_page(viewport={"width": 1400, "height": 900}, locale="en-US")
        page.set_default_timeout(90_000)
        expect.set_options(timeout=60_000)
        yield page


def test_a_scheduled_run_succeeds_beside_a_broken_recipe_and_starts_the_training_dag(ui):
    scheduled = ui.api.succeeded("example", 1)[0]
    training = ui.api.succeeded("example_training", 1)[0]

    result, event = ui.api.result("example", scheduled, "verify"), ui.api.events("example")[0]
    assert scheduled.startswith("scheduled__")
    assert (event["output"], event["records"]["kept"], event["splits"]["train"]["rows"]) == (
        result["output"],
        39,
        9,
    )
    assert ui.api.result("example_training", training, "train")["fingerprint"] == result["fingerprint"]
    assert "Read 40 records: 39 kept, 1 rejected." in ui.api.log_of("example", "verify")
    [error] = ui.api.call("importErrors")["import_errors"]
    assert "broken.yaml" in error["stack_trace"] and "Did you mean sources" in error["stack_trace"]


def test_in_a_browser_a_person_triggers_another_length_and_opens_the_report(ui, page, tmp_path):
    before = len(ui.api.succeeded("example", 1))
    shots = Path(os.environ.get("SCREENSHOTS") or tmp_path)

    page.goto(f"{ui.address}/dags/example")
    page.locator("[name=username]").fill("admin")
    page.locator("[name=password]").fill(ui.password)
    page.keyboard.press("Enter")
    page.get_by_test_id("trigger-dag-button").click()
    page.get_by_role("spinbutton", name="Length").fill("320")
    expect(page.get_by_text("The tokens in a row.")).to_be_visible()
    page.screenshot(path=shots / "form.png", animations="disabled")
    page.get_by_test_id("trigger-dag-submit").click()
    page.wait_for_url("**/runs/manual__*")
    run = page.url
    page.goto("about:blank")  # its polling slows the run
    ui.api.succeeded("example", before + 1)
    page.goto(run)
    page.get_by_role("link", name="Report").click()

    report, papers = page.frame_locator("iframe"), set()
    expect(report.locator("dl div", has_text="Row length")).to_contain_text("320")
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        page.reload()
        papers.add(report.locator("body").evaluate("body => getComputedStyle(body).backgroundColor"))
        page.screenshot(path=shots / f"report-{scheme}.png", animations="disabled")
    assert len(papers) == 2
    ui.api.succeeded("example_training", 2)


def test_the_api_refuses_a_bad_field_before_there_is_a_run(ui):
    ui.api.succeeded("example", 1)
    for conf in ({"length": 1}, {"length": "{{ 7 }}"}, {"trainer": "os:system"}):
        response = ui.api.post("/api/v2/dags/example/dagRuns", json={"logical_date": None, "conf": conf})

        assert response.status_code == 400


def test_neither_a_backfill_nor_the_same_version_moves_latest_or_is_announced(ui):
    new = ui.api.result("own", ui.api.succeeded("own", 1)[0], "all")
    days = {"from_date": f"{TODAY - timedelta(4)}T00:00:00Z", "to_date": f"{TODAY - timedelta(3)}T00:00:00Z"}

    ui.api.call("backfills", {"dag_id": "own", "max_active_runs": 1} | days)
    empty, old = sorted(run for run in ui.api.succeeded("own", 3) if run.startswith("backfill"))

    assert ui.api.call(ui.api.task("own", empty, "all"))["state"] == "skipped"
    assert ui.api.result("own", old, "all")["fingerprint"] != new["fingerprint"]
    latest = json.loads((ui.clone / "dags" / "own" / "out" / "latest.json").read_text())
    assert latest["fingerprint"] == new["fingerprint"]

    ui.api.trigger("own", "undated")
    ui.api.succeeded("own", 4)

    assert ui.api.result("own", "undated", "all")["fingerprint"] == new["fingerprint"]
    assert [event["fingerprint"] for event in ui.api.events("own")] == [new["fingerprint"]]
    assert "gets no event" in ui.api.log_of("own")


def test_a_mapped_task_announces_a_version_once_and_has_a_report(ui):
    for count in (1, 2):
        ui.api.trigger("mapped", f"run{count}")
        ui.api.succeeded("mapped", count)

    assert len(ui.api.events("mapped")) == 1
    assert ui.api.report("mapped", "run2").status_code == 200


def test_a_report_needs_a_login_and_the_right_to_read_its_dag(ui):
    example, own = ui.api.succeeded("example", 1)[0], ui.api.succeeded("own", 1)[0]
    passwords = json.loads((ui.clone / ".airflow" / "passwords.json").read_text())
    nobody, guest = Api(ui.address, None), Api(ui.address, None, "guest", passwords["guest"])

    assert [each.report("own", own).status_code for each in (nobody, guest, ui.api)] == [401, 403, 200]
    assert [each.report("example", example).status_code for each in (nobody, guest)] == [401, 200]
    assert "default-src 'none'" in ui.api.report("own", own).headers["Content-Security-Policy"]
    for path in ("docs", "openapi.json", "", "dags/own/runs/..%2F..%2Fpasswords.json/report"):
        assert ui.api.get(f"/packline/{path}").status_code == 404


def test_an_edited_xcom_shows_neither_another_file_nor_another_dags_report(ui):
    example, own = ui.api.succeeded("example", 1)[0], ui.api.succeeded("own", 1)[0]
    pointer = f"{ui.api.task('example', example, 'verify')}/xcomEntries/packline_report"
    others = [ui.api.result("own", own, "all")["report"], str(ui.clone / ".airflow" / "passwords.json")]

    for report in others:
        ui.api.call(pointer, {"value": {"report": report}}, "PATCH")

        assert ui.api.report("example", example).status_code == 404

    ui.api.call(
        pointer, {"value": {"report": ui.api.result("example", example, "verify")["report"]}}, "PATCH"
    )
    assert ui.api.report("example", example).status_code == 200


def test_it_listens_on_loopback_alone_and_stops_with_all_that_it_started(ui):
    family = ui.process.children(recursive=True)
    pids = {each.pid for each in family}
    sockets = [each for each in psutil.net_connections() if each.pid in pids and each.status == "LISTEN"]

    ui.process.terminate()

    assert {f"http://{each.laddr.ip}:{each.laddr.port}" for each in sockets} == {ui.address}
    assert ui.process.wait(60) == 0
    assert have_ended(family)
