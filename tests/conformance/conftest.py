import datetime
from importlib.util import find_spec

import pytest

from tests.conformance.families import NAMES
from tests.support import need


@pytest.fixture(autouse=True)
def transformers_on_our_date(monkeypatch):
    need(NAMES, "the trl wheel's templates, which `make test-slow` fetches")
    need(find_spec("transformers"), "the transformers environment, in which `make test-slow` runs this")
    from transformers.utils import chat_template_utils

    class Then(datetime.datetime):
        @classmethod
        def now(cls):
            return cls(2025, 1, 1)

    monkeypatch.setattr(chat_template_utils, "datetime", Then)
