"""Which tries of the last task give its Asset an event. test_ui.py checks the usual ones with a scheduler."""

from types import SimpleNamespace

import pytest
from airflow.sdk import DAG

from packline.airflow import PipelineOperator, assets


@pytest.fixture
def events(monkeypatch):
    """The Asset's events, oldest first."""
    found = []
    monkeypatch.setattr(assets, "InletEventsAccessors", lambda inlets: dict.fromkeys(inlets, found))
    return found


@pytest.fixture
def announces(events):
    def attempt(run_id, output, *, moved, published=True, succeeds=True):
        with DAG("own"):
            task = PipelineOperator(task_id="all", recipe="r.yaml")
        event = SimpleNamespace(source_dag_id="own", source_run_id=run_id)
        context = {"run_id": run_id, "inlet_events": {}, "outlet_events": {task.outlets[0]: event}}
        result = dict.fromkeys(["name", "fingerprint", "output", "manifest", "report", "records"], output)
        assets.announce(
            task, context, result | {"splits": {}, "is_published": published, "moved_latest": moved}
        )
        if task.outlets and succeeds:
            events.append(event)
        return bool(task.outlets)

    return attempt


def test_a_retry_still_announces_its_move_but_a_cleared_run_does_not_again(announces):
    assert announces("one", "A", moved=True, succeeds=False)
    assert announces("one", "A", moved=True)
    assert not announces("one", "A", moved=True)


def test_an_event_that_was_made_by_hand_does_not_bring_the_same_version_again(announces, events):
    announces("one", "A", moved=True)
    events += [SimpleNamespace(extra=None), SimpleNamespace(extra={"from_rest_api": True})]

    assert not announces("two", "A", moved=False)


def test_a_version_that_was_promoted_by_hand_is_announced_by_the_next_run_that_makes_it(announces):
    announces("one", "A", moved=True)

    assert not announces("experiment", "B", moved=False, published=False)
    assert announces("two", "B", moved=False)
    assert not announces("three", "B", moved=False)


def test_a_run_that_undoes_a_move_by_hand_announces_its_version_again(announces):
    announces("one", "A", moved=True)

    assert announces("two", "A", moved=True)
