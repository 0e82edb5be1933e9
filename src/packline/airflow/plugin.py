"""The plugin that shows a DAG run's report as a tab."""

from typing import Any

from airflow.plugins_manager import AirflowPlugin


class _Reports:
    """An ASGI app that imports the reports app only when a request comes, since tasks load plugins too."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from packline.airflow.reports import app

        await app(scope, receive, send)


class PacklinePlugin(AirflowPlugin):
    """Adds a Report tab to DAG runs. To register it, import it in a file in Airflow's plugins folder."""

    name = "packline"
    fastapi_apps = [{"name": "packline reports", "url_prefix": "/packline", "app": _Reports()}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {
            "name": "Report",
            # The link is relative, so that it works when Airflow is served under a path prefix.
            "href": "packline/dags/{DAG_ID}/runs/{RUN_ID}/report",
            "destination": "dag_run",
            "url_route": "packline-report",
        }
    ]
