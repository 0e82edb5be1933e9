"""What a model's own Python code does to the tools before its template gets them.

packline runs no such code. Kimi's sorts the keys of the definitions. From K2.5 on, it also writes them
as TypeScript.
"""

import json
from functools import lru_cache

from packline.chat.templates.jinja import JinjaRenderer
from packline.errors import Rejected
from packline.model.reasons import TEMPLATE_REFUSED

_AS_TYPESCRIPT = "tools_ts_str"


def prepared_tools(renderer: JinjaRenderer, tools: str | None) -> str | None:
    if tools and _AS_TYPESCRIPT in renderer.source and not prints_given_tools(renderer):
        raise Rejected(
            TEMPLATE_REFUSED,
            f"The chat template expects the tools as {_AS_TYPESCRIPT}, which only the model's own Python "
            f"code can write. Put that text in the record's chat_template_kwargs, under {_AS_TYPESCRIPT}.",
        )
    return _sorted(tools) if tools and "tool_declare" in renderer.source else tools


def prints_given_tools(renderer: JinjaRenderer) -> bool:
    """Whether the template prints a variable's text in place of the definitions."""
    return bool(renderer.variables.get(_AS_TYPESCRIPT))


@lru_cache(16)
def _sorted(tools: str) -> str:
    return json.dumps(json.loads(tools), sort_keys=True)
