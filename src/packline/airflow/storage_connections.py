"""Turn Airflow's connections to AWS, Google Cloud and Azure into the variables that packline's storage reads.

The fields are those of each cloud's Airflow provider, which need not be installed.
"""

import base64
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from airflow.providers.common.compat.sdk import AirflowFailException

from packline.airflow.connections import connection_named
from packline.storage.remote import azure, gcs, s3

ConnectionIds = str | Sequence[str] | None
Fields = dict[str, Any]  # a connection's fields that are set. A reader removes the ones that it follows.

_AWS = {
    "aws_access_key_id": "AWS_ACCESS_KEY_ID",
    "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "aws_session_token": "AWS_SESSION_TOKEN",
    "login": "AWS_ACCESS_KEY_ID",
    "password": "AWS_SECRET_ACCESS_KEY",
    "profile_name": "AWS_PROFILE",
    "region_name": "AWS_DEFAULT_REGION",
    "endpoint_url": "AWS_ENDPOINT_URL",
    "role_arn": s3.ROLE_VARIABLES["RoleArn"],
}
# A connection that sets one variable of a group replaces the whole group, so two identities are never mixed.
_GROUPS = [
    re.compile(pattern)
    for pattern in (
        "AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|CREDENTIAL_EXPIRATION|PROFILE)",
        "AWS_ENDPOINT_URL(_S3)?",
        "PACKLINE_AWS_.*",
        f"GOOGLE_APPLICATION_CREDENTIALS|{gcs.KEY_VARIABLE}",
        f"AZURE_STORAGE_.*|{azure.KEY_VARIABLE}",
        "AZURE_CLIENT_(ID|SECRET|CERTIFICATE_PATH)",
    )
]


def _renamed(fields: Fields, names: Mapping[str, str]) -> dict[str, str]:
    return {variable: str(fields.pop(name)) for name, variable in names.items() if name in fields}


def _aws(fields: Fields) -> dict[str, str]:
    if fields.get("assume_role_method") == "assume_role":
        del fields["assume_role_method"]
    role = dict(fields.pop("assume_role_kwargs", {}))
    role.pop("DurationSeconds", None)  # the role is assumed again whenever it is about to expire
    variables = _renamed(fields, _AWS) | _renamed(role, s3.ROLE_VARIABLES)
    fields |= {f"assume_role_kwargs.{name}": value for name, value in role.items()}
    return variables


def _google(fields: Fields) -> dict[str, str]:
    for unused in ("project", "scope", "num_retries"):  # none of them changes who reads which bucket
        fields.pop(unused, None)
    if type(chain := fields.get("impersonation_chain")) is list:
        fields["impersonation_chain"] = ",".join(chain)
    variables = _renamed(fields, {"impersonation_chain": gcs.ROLE_VARIABLE})
    name = next(
        (name for name in ("key_path", "keyfile_dict", "credential_config_file") if name in fields), None
    )
    if name is None:
        return variables
    key = fields.pop(name)
    text = key if type(key) is str else json.dumps(key)
    if name == "keyfile_dict" or text.lstrip().startswith("{"):  # in base64, since YARN mangles quotes
        return variables | {gcs.KEY_VARIABLE: base64.b64encode(text.encode()).decode()}
    return variables | {"GOOGLE_APPLICATION_CREDENTIALS": text}


def _azure(fields: Fields) -> dict[str, str]:
    if "connection_string" in fields:  # it overrides the other fields, as in Airflow's own hooks
        text = fields["connection_string"]
        fields.clear()
        return {azure.KEY_VARIABLE: text}
    identity = {
        "managed_identity_client_id": "AZURE_CLIENT_ID",
        "workload_identity_tenant_id": "AZURE_TENANT_ID",
    }
    principal = {
        "tenant_id": "AZURE_TENANT_ID",
        "login": "AZURE_CLIENT_ID",
        "password": "AZURE_CLIENT_SECRET",
    }
    variables = _renamed(fields, principal if "tenant_id" in fields else identity)
    host, login = fields.pop("host", ""), fields.pop("login", "")
    host, signature = fields.pop("account_url", host), fields.pop("sas_token", "")
    if signature.startswith("https://"):
        host, _, signature = signature.partition("?")
    keys = [fields.pop(name) for name in ("shared_access_key", "password", "account_key") if name in fields]
    # The host is an account's name, its host name, or its URL.
    url = ("" if "://" in host else "https://") + host.replace(".dfs.", ".blob.") if "." in host else ""
    parts = {
        "AccountName": login or ("" if url else host),
        "BlobEndpoint": url,
        "AccountKey": keys[0] if keys and not signature else "",
        "SharedAccessSignature": signature,
    }
    text = ";".join(f"{name}={value}" for name, value in parts.items() if value)
    return variables | ({azure.KEY_VARIABLE: text} if text else {})


# By connection type. Any other type is read as AWS's.
_READERS: dict[str | None, Callable[[Fields], dict[str, str]]] = {
    **dict.fromkeys(["google_cloud_platform", "gcs", "gs"], _google),
    **dict.fromkeys(["wasb", "adls"], _azure),
}


def storage_variables(conn_ids: ConnectionIds) -> dict[str, str]:
    """Return the environment variables for these connections, of which there may be one for each cloud."""
    variables: dict[str, str] = {}
    readers = set()
    for conn_id in map(str, filter(None, conn_ids if isinstance(conn_ids, list | tuple) else [conn_ids])):
        connection = connection_named("storage_conn_id", conn_id)
        if (reader := _READERS.get(connection.conn_type, _aws)) in readers:
            raise AirflowFailException(
                f"storage_conn_id: {conn_id!r} is a second connection to one cloud. Keep one."
            )
        readers.add(reader)
        extras = {
            re.sub(r"^extra__\w+?__", "", name): value for name, value in connection.extra_dejson.items()
        }
        given = extras | {"login": connection.login, "password": connection.password, "host": connection.host}
        fields = {name: value for name, value in given.items() if value}
        variables |= reader(fields)
        # Ignoring a setting such as a proxy or a host would mean the wrong identity or the wrong server.
        if fields:
            raise AirflowFailException(
                f"storage_conn_id: packline can't follow {' or '.join(sorted(fields))} in the connection "
                f"{conn_id!r}, of the type {connection.conn_type}. Remove that, or give the workers "
                "credentials of their own. docs/airflow.md lists the fields that it follows."
            )
    return variables


def environment_with(variables: Mapping[str, str]) -> dict[str, str]:
    """Return this process's environment with `variables` in place of the ones that they clash with."""
    replaced = [group for group in _GROUPS if any(map(group.fullmatch, variables))]
    kept = {
        name: value
        for name, value in os.environ.items()
        if not any(each.fullmatch(name) for each in replaced)
    }
    return kept | dict(variables)
