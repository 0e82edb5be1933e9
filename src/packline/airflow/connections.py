"""Turn Airflow connections into Spark and AWS settings. Only connection ids are ever stored or passed on."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from airflow.sdk import BaseHook, Connection
from airflow.sdk.exceptions import AirflowFailException, AirflowNotFoundException

# The extras of an `aws` connection, with the variables that boto3 reads them from.
_AWS = {
    "aws_access_key_id": "AWS_ACCESS_KEY_ID",
    "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "aws_session_token": "AWS_SESSION_TOKEN",
    "profile_name": "AWS_PROFILE",
    "region_name": "AWS_DEFAULT_REGION",
    "endpoint_url": "AWS_ENDPOINT_URL",
}
_IDENTITY = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE"}


def _connection(key: str, conn_id: str) -> Connection:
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
    connection = _connection("spark_conn_id", conn_id)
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


def storage_settings(conn_id: str | None) -> dict[str, str]:
    """Return the settings of an AWS connection, keyed by the names of boto3's arguments."""
    if not conn_id:
        return {}
    connection = _connection("storage_conn_id", conn_id)
    keys = {"aws_access_key_id": connection.login, "aws_secret_access_key": connection.password}
    given = [*connection.extra_dejson.items(), *keys.items(), ("host", connection.host)]
    settings = {name: str(value) for name, value in given if value}
    # Ignoring a setting such as a role or a host would mean using the wrong identity or the wrong server.
    if unknown := sorted(settings.keys() - _AWS.keys()):
        raise AirflowFailException(
            f"storage_conn_id: packline can't follow {' or '.join(unknown)} in the connection {conn_id!r}. "
            f"It takes a login, a password and these extras: {', '.join(_AWS)}."
        )
    return settings


def storage_variables(settings: Mapping[str, str]) -> dict[str, str]:
    return {_AWS[name]: value for name, value in settings.items()}


def environment_with(variables: Mapping[str, str]) -> dict[str, str]:
    """Return this process's environment with `variables` added.

    If `variables` has AWS credentials or a profile, the process's own are dropped, so that two identities are
    never mixed.
    """
    dropped = _IDENTITY if _IDENTITY & variables.keys() else set()
    if "AWS_ENDPOINT_URL" in variables:
        dropped = dropped | {"AWS_ENDPOINT_URL_S3"}  # it would override AWS_ENDPOINT_URL
    return {name: value for name, value in os.environ.items() if name not in dropped} | dict(variables)
