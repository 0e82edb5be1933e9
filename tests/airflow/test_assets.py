"""Which tries of the last task give its Asset an event. test_ui.py checks the usual ones with a scheduler."""

from types import SimpleNamespace

import pytest
from airflow.sdk import DAG

from packline.airflow import PipelineOperator, assets


class State(dict):
    set = dict.__setitem__

    def __bool__(self):
        return True


@pytest.fixture
def announces():
    state = State()

    def attempt(run_id, output, *, moved, cleared=0, published=True):
        with DAG("own"):
            task = PipelineOperator(task_id="all", recipe="r.yaml")
        context = {"run_id": run_id, "dag_run": SimpleNamespace(clear_number=cleared)}
        result = {"output": output, "fingerprint": output, "is_published": published, "moved_latest": moved}
        assets.announce(task, context | {"asset_state_store": {task.outlets[0]: state}}, result)
        return bool(task.outlets)

    return attempt


def test_a_retry_still_announces_its_move_but_a_cleared_run_does_not_again(announces):
    assert announces("one", "A", moved=True)
    assert announces("one", "A", moved=True)
    assert not announces("one", "A", moved=True, cleared=1)


def test_a_version_that_was_promoted_by_hand_is_announced_by_the_next_run_that_makes_it(announces):
    announces("one", "A", moved=True)

    assert not announces("experiment", "B", moved=False, published=False)
    assert announces("two", "B", moved=False)
    assert not announces("three", "B", moved=False)


def test_a_run_that_undoes_a_move_by_hand_announces_its_version_again(announces):
    announces("one", "A", moved=True)

    assert announces("two", "A", moved=True)
