"""The plugin that shows a DAG run's report as a tab."""

from typing import Any

from airflow.plugins_manager import AirflowPlugin


class _Reports:
    """Every task loads the plugins too, so the web app is imported only when a request comes."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from packline.airflow.reports import app

        await app(scope, receive, send)


class PacklinePlugin(AirflowPlugin):
    """To register it, import it in a file in Airflow's plugins folder."""

    name = "packline"
    fastapi_apps = [{"name": "packline reports", "url_prefix": "/packline", "app": _Reports()}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {
            "name": "Report",
            "href": "packline/dags/{DAG_ID}/runs/{RUN_ID}/report",  # relative, for an Airflow below a path
            "destination": "dag_run",
            "url_route": "packline-report",
        }
    ]
