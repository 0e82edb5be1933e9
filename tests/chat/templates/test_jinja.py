"""The short cuts in rendering change nothing that a template can see."""

import json
from datetime import date

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from packline.chat.templates.jinja import JinjaRenderer
from packline.errors import Rejected

MESSAGE = {"role": "user", "content": "a b", "items": 1, "_own": 2, "pop": 3, "__class__": 4, "calls": [5]}


@pytest.mark.parametrize("holder", ["m", "m.content", "m.calls", "loop", "namespace(role=6)"])
def test_an_attribute_is_found_or_refused_as_in_jinjas_own_sandbox(holder):
    for name in [*MESSAGE, "absent", "get", "split", "append", "index0", "__doc__"]:
        found = f"{holder}.{name}"
        source = f"{{% for m in messages %}}{{{{ {found} is callable or {found} is undefined or {found} }}}}"
        source += f"{{{{ {found} is defined }}}}{{% endfor %}}"

        ours = JinjaRenderer(source, {}, date.min).text([MESSAGE] * 2)

        assert ours == ImmutableSandboxedEnvironment().from_string(source).render(messages=[MESSAGE] * 2)


def test_a_template_cannot_change_a_message():
    renderer = JinjaRenderer("{{ messages[0].calls.append(1) }}", {}, date.min)

    for _ in range(2):
        with pytest.raises(Rejected, match="unsafe"):
            renderer.text([MESSAGE])


def test_json_is_printed_anew_for_other_values_and_settings():
    renderer = JinjaRenderer("{{ messages | tojson }}{{ messages | tojson(indent=1) }}", {}, date.min)

    for number in range(300):  # enough for objects to get the addresses of earlier ones
        messages = [{"content": "x" * 1000, "number": number}]
        assert renderer.text(messages) == json.dumps(messages) + json.dumps(messages, indent=1)
