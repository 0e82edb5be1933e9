from collections.abc import Mapping
from contextlib import AbstractContextManager

from packline.storage.remote import client


def connected_with(settings: Mapping[str, str]) -> AbstractContextManager[None]:
    import os

    return client.connected_with({**os.environ, **settings})
