"""The provider information that `airflow providers list` shows. The package's entry point leads here."""

from typing import Any


def provider_info() -> dict[str, Any]:
    return {
        "package-name": "packline",
        "name": "packline",
        "description": "Turns chats and text into the tokenized, packed rows that LLM trainers read.",
        "operators": [{"integration-name": "packline", "python-modules": ["packline.airflow.operators"]}],
    }
