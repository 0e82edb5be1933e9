"""An Airflow DAG that starts when the DAG `example` has published a new version.

It reads an epoch of batches. A real one would hand the version's folder to a training job.
"""

from typing import Any

from airflow.providers.common.compat.sdk import AirflowSkipException
from airflow.sdk import Asset, dag, task


@dag(schedule=[Asset("packline/example")], tags=["packline", "example"])
def example_training() -> None:
    @task
    def train(triggering_asset_events: Any) -> dict[str, Any]:
        from packline import Reader

        # Versions that came while it waited share one run, and the newest is the one to train on.
        events = [event for own in triggering_asset_events.values() for event in own]
        if not events:
            raise AirflowSkipException("No version started this run. Trigger the DAG `example`.")
        version = max(events, key=lambda event: event.timestamp).extra
        batches = sum(1 for _ in Reader(version["output"], batch_size=2))
        print(f"Read {batches:,} batches of {version['output']}: {version['splits']['train']}")
        return {"fingerprint": version["fingerprint"], "batches": batches}

    train()


example_training()
