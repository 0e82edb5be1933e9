"""What `airflow providers list` shows. The package's entry point names this function."""

from typing import Any


def provider_info() -> dict[str, Any]:
    return {
        "package-name": "packline",
        "name": "packline",
        "description": "Turns chats and text into the tokenized, packed records that LLM trainers read.",
        "operators": [{"integration-name": "packline", "python-modules": ["packline.airflow.operators"]}],
    }
