"""Turn Airflow connections into Spark's settings. Only connection ids are ever stored or passed on."""

import re
from typing import Any
from urllib.parse import quote

from airflow.providers.common.compat.sdk import AirflowFailException, AirflowNotFoundException
from airflow.sdk import BaseHook, Connection


def connection_named(key: str, conn_id: str) -> Connection:
    try:
        return BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise AirflowFailException(
            f"{key}: Airflow has no connection {conn_id!r}. Add it under Admin, Connections."
        ) from None


def spark_overrides(conn_id: str | None) -> dict[str, Any]:
    """Return the recipe overrides for a Spark connection.

    The host and port become `engine.master`, and the extras that start with `spark.` go in `engine.conf`.
    """
    if not conn_id:
        return {}
    connection = connection_named("spark_conn_id", conn_id)
    extras = connection.extra_dejson
    overrides = {f"engine.conf.{key}": value for key, value in extras.items() if key.startswith("spark.")}
    return overrides | ({"engine.master": _master(connection, connection.host)} if connection.host else {})


def _master(connection: Connection, host: str) -> str:
    if re.fullmatch(r"local(\[.*\])?|yarn", host):
        return host
    if "://" not in host:
        host = f"{'sc' if connection.conn_type in ('spark_connect', 'sc') else 'spark'}://{host}"
    address = f"{host}:{connection.port}" if connection.port else host
    if not address.startswith("sc://"):
        return address
    uses_ssl = str(connection.extra_dejson.get("use_ssl")).lower() == "true"
    parameters = {"user_id": connection.login, "token": connection.password}
    parameters |= {"use_ssl": "true"} if uses_ssl else {}
    given = "".join(f";{name}={quote(value, safe='')}" for name, value in parameters.items() if value)
    needs_slash = given and "/" not in address.removeprefix("sc://")
    return f"{address}/{given}" if needs_slash else address + given
