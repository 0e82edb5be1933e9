"""`make ui`, with a real scheduler and a real browser. `airflow dags test` hides faults that only those show.

The screenshots are left in the folder that `SCREENSHOTS` names, or else in pytest's own.
"""

import json
import os
import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote, unquote

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.airflow.api import Api, make_ui
from tests.processes import have_ended, stuck_recipe, stuck_workers, wait_for
from tests.s3_server import KEY, SECRET
from tests.support import chat, copy_working_tree, need_program, need_spark, write_lines, write_recipe

pytestmark = pytest.mark.slow

TODAY = datetime.now(UTC).date()

# A user's own DAGs. The one scheduled run is that of yesterday's data.
OWN_DAG = """
from airflow.sdk import DAG, Asset
from airflow.timetables.interval import CronDataIntervalTimetable
from packline.airflow import PipelineOperator

with DAG("own", schedule=CronDataIntervalTimetable("@daily", "UTC"), params={"n": 99}):
    PipelineOperator(task_id="all", recipe="own/recipe.yaml", overrides={"pack.length": "{{ params.n }}"})

with DAG("mapped"):
    task = PipelineOperator.partial(task_id="each", recipe="../recipes/example.yaml", outlets=[Asset("each")])
    task.expand(overrides=[{"output.path": "../out/mapped", "engine.kind": "local"}])

for name in ("in_s3", "stuck_local", "stuck_spark"):
    with DAG(name):
        PipelineOperator(task_id="all", recipe=f"{name}/recipe.yaml")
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
    write_recipe(clone / "recipes" / "team", [chat("Q", "A")] * 21 + ["{"] * 80, name="données")
    write_recipe(clone / "recipes" / "twin", name="own")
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
    with make_ui(clone, sys.executable) as running:
        yield running


@pytest.fixture(scope="module")
def browser(ui, tmp_path_factory):
    """A browser that has logged in. It has a profile on disk, where it keeps Airflow's scripts compiled."""
    chromium = need_program("chromium", "Chromium")
    with sync_playwright() as playwright:
        loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch_persistent_context(
            tmp_path_factory.mktemp("profile"),
            executable_path=chromium,
            args=[loopback_only, "--disable-gpu"],  # it would emulate one
            viewport={"width": 1400, "height": 900},
            locale="en-US",
            reduced_motion="reduce",
        )
        browser.set_default_timeout(90_000)
        expect.set_options(timeout=60_000)
        [page] = browser.pages
        page.goto(f"{ui.address}/dags/example")
        page.locator("[name=username]").fill("admin")
        page.locator("[name=password]").fill(ui.password)
        page.keyboard.press("Enter")
        page.get_by_test_id("trigger-dag-button").wait_for()
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    [page] = browser.pages
    yield page
    page.goto("about:blank")  # its polling would slow the later tests


@pytest.fixture
def shoot(page, tmp_path):
    folder = Path(os.environ.get("SCREENSHOTS") or tmp_path)
    return lambda name, **more: page.screenshot(path=folder / f"{name}.png", animations="disabled", **more)


def report_tab(ui, page, dag, run_id):
    page.goto(f"{ui.address}/dags/{dag}/runs/{quote(run_id)}")
    page.get_by_role("link", name="Report").click()
    return page.frame_locator("iframe")


def assert_fits_a_phone(ui, page, dag, run_id, shoot):
    page.goto(f"{ui.address}/packline/dags/{dag}/runs/{quote(run_id)}/report")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    shoot(f"{dag}-phone", full_page=True)
    page.set_viewport_size({"width": 1400, "height": 900})


def latest_of(output):
    return json.loads((output / "latest.json").read_text())["fingerprint"]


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
    assert "own.py makes the DAG own too" in error["stack_trace"]


def trigger_in_the_form(ui, page, shoot, *, publish):
    """With another length. Gives the run's id once it has ended."""
    page.goto(f"{ui.address}/dags/example")
    page.get_by_test_id("trigger-dag-button").click()
    page.get_by_role("spinbutton", name="Length").fill("320")
    expect(page.get_by_text("The tokens in a row. The recipe has 256.")).to_be_visible()
    if publish:
        page.locator("[id$=element_publish]").first.click()
    shoot("form")
    page.get_by_test_id("trigger-dag-submit").click()
    page.wait_for_url("**/runs/manual__*")
    run_id = unquote(page.url.rpartition("/runs/")[2])
    page.goto("about:blank")  # its polling slows the run
    assert ui.api.ended("example", run_id) == "success"
    return run_id


def test_in_a_browser_an_experiment_leaves_production_alone_until_it_is_published(ui, page, shoot):
    output = ui.clone / "out" / "example"
    ui.api.succeeded("example", 1)
    production = latest_of(output)
    if page.url == "about:blank":  # the login ends on this page
        page.goto(f"{ui.address}/dags/example")
    page.get_by_role("button", name="Dag Docs").click()
    expect(page.get_by_role("dialog")).to_contain_text("length: 256")
    shoot("recipe")

    experiment = trigger_in_the_form(ui, page, shoot, publish=False)

    report, papers = report_tab(ui, page, "example", experiment), set()
    expect(report.locator("dl div", has_text="Row length")).to_contain_text("320")
    expect(report.locator(".verdict")).to_contain_text(f"latest stays at {production}")
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        page.reload()
        papers.add(report.locator("body").evaluate("body => getComputedStyle(body).backgroundColor"))
        shorten = "(body, folder) => { body.innerHTML = body.innerHTML.replaceAll(folder, '…') }"
        report.locator("body").evaluate(shorten, str(ui.clone))  # the README shows this picture
        shoot(f"experiment-{scheme}")
    assert_fits_a_phone(ui, page, "example", experiment, shoot)
    assert (len(papers), latest_of(output), len(ui.api.events("example"))) == (2, production, 1)
    conf = ui.api.call(f"dags/example/dagRuns/{quote(experiment)}")["conf"]
    assert {name: value for name, value in conf.items() if value is not None} == {"length": 320}

    published = trigger_in_the_form(ui, page, shoot, publish=True)

    expect(report_tab(ui, page, "example", published).locator(".verdict")).to_contain_text(
        "became the latest"
    )
    assert latest_of(output) == ui.api.result("example", experiment, "verify")["fingerprint"]
    ui.api.succeeded("example_training", 2)


def test_in_a_browser_a_failed_run_has_a_report_which_goes_when_the_run_is_cleared(ui, page, shoot):
    dag, folder = "données", ui.clone / "recipes" / "team"
    ui.api.trigger(dag, "first", length=128, publish=True)
    assert ui.api.ended(dag, "first") == "failed"

    assert [ui.api.states(dag, "first")[task] for task in ("export", "pack")] == ["failed", "upstream_failed"]
    report = report_tab(ui, page, dag, "first")
    for said in (
        "failed in export",
        "80 of 101 records",
        "chats.jsonl, line 22",
        "form set pack.length to 128",
    ):
        expect(report.locator(".verdict")).to_contain_text(said)
    shoot("failed")
    assert_fits_a_phone(ui, page, dag, "first", shoot)

    write_lines(folder / "data" / "chats.jsonl", [chat("Q", "A")])
    ui.api.pause(dag, True)
    ui.api.clear(dag, "first", "export")
    expect(report_tab(ui, page, dag, "first").locator("body")).to_contain_text("no packline report yet")
    shoot("cleared")
    page.goto("about:blank")
    ui.api.pause(dag, False)

    # A typo that is saved meanwhile doesn't stall the run.
    wait_for("export", lambda: ui.api.states(dag, "first")["export"] == "success", 120)
    sound = (folder / "recipe.yaml").read_text()
    (folder / "recipe.yaml").write_text(sound.replace('"pack":', '"pack"'))
    ui.api.parse_again(dag)
    assert ui.api.ended(dag, "first") == "success"
    assert "became the latest" in ui.api.report(dag, "first").text
    assert len(ui.api.events(dag)) == 1

    # The last task's XCom is still there when the next try fails before it.
    ui.api.clear(dag, "first", "export")
    assert ui.api.ended(dag, "first") == "failed"
    expect(report_tab(ui, page, dag, "first").locator(".verdict")).to_contain_text("not valid YAML")
    shoot("cleared-and-failed")
    (folder / "recipe.yaml").write_text(sound)


def test_after_export_was_cleared_alone_the_old_report_goes_and_the_last_task_refuses_the_old_data(ui):
    ui.api.trigger("example", "partly", publish=False)
    assert ui.api.ended("example", "partly") == "success"

    ui.api.clear("example", "partly", "export", downstream=False)
    assert ui.api.ended("example", "partly") == "success"
    assert ui.api.report("example", "partly").status_code == 404

    ui.api.clear("example", "partly", "verify")
    assert ui.api.ended("example", "partly") == "failed"
    assert "Clear the run from curate" in ui.api.report("example", "partly").text

    ui.api.clear("example", "partly", "curate")
    assert ui.api.ended("example", "partly") == "success"
    assert "publish was switched off" in ui.api.report("example", "partly").text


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
    assert latest_of(ui.clone / "dags" / "own" / "out") == new["fingerprint"]

    ui.api.trigger("own", "undated")
    ui.api.succeeded("own", 4)

    assert ui.api.result("own", "undated", "all")["fingerprint"] == new["fingerprint"]
    assert [event["fingerprint"] for event in ui.api.events("own")] == [new["fingerprint"]]
    assert "gets no event" in ui.api.log_of("own")


def test_each_move_of_latest_is_announced_and_a_cleared_old_run_makes_none(ui):
    first = ui.api.result("own", ui.api.succeeded("own", 1)[0], "all")["fingerprint"]
    for run_id, conf in {"away": {"n": 77}, "back": {}}.items():
        ui.api.trigger("own", run_id, **conf)
        assert ui.api.ended("own", run_id) == "success"
    away = ui.api.result("own", "away", "all")["fingerprint"]

    for run_id in ("away", "back"):
        ui.api.clear("own", run_id, "all")
        assert ui.api.ended("own", run_id) == "success"
        assert latest_of(ui.clone / "dags" / "own" / "out") == first

    assert [event["fingerprint"] for event in ui.api.events("own")] == [first, away, first]
    assert "was not published" in ui.api.report("own", "away").text


def test_the_tab_reads_a_report_in_s3_through_the_runs_connection(ui, bucket):
    connection = {"connection_id": "bucket", "conn_type": "aws", "login": KEY, "password": SECRET}
    ui.api.call("connections", connection)
    settings = {
        "output": {"path": bucket},
        "airflow": {"storage_conn_id": "bucket"},
        "engine": {"kind": "local"},
    }

    for run_id, records, said in (("good", [chat("Q", "A")], bucket), ("bad", ["{"], "First rejects")):
        write_recipe(ui.clone / "dags" / "in_s3", records, **settings)
        ui.api.trigger("in_s3", run_id)
        ui.api.ended("in_s3", run_id)

        response = ui.api.report("in_s3", run_id)
        assert response.status_code == 200 and said in response.text and SECRET not in response.text


@pytest.mark.parametrize("engine", ["local", "spark"])
def test_a_task_that_is_marked_as_failed_leaves_no_worker(ui, engine):
    if engine == "spark":
        need_spark()
    dag = f"stuck_{engine}"
    (folder := ui.clone / "dags" / dag).mkdir()
    stuck_recipe(folder, engine={"kind": engine, "workers": 2})
    ui.api.trigger(dag, "run")
    workers = wait_for("two workers", lambda: stuck_workers(folder), 180)
    child = next(each for each in workers[0].parents() if "packline.cli.stage" in each.cmdline())
    family = [child, *child.children(recursive=True)]

    ui.api.call(ui.api.task(dag, "run", "all"), {"new_state": "failed"}, "PATCH")

    wait_for("the workers to end", lambda: have_ended(family))
    assert re.search("The task was (stopped|killed)", ui.api.report(dag, "run").text)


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
    assert wait_for("the last kill to take effect", lambda: have_ended(family), 5)
