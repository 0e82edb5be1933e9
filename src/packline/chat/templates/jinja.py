"""Run a Jinja chat template the way transformers does, in a sandbox."""

import copy
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import jinja2
from jinja2 import nodes

from packline.chat.templates.base import MessageDict, Watcher
from packline.chat.templates.sandbox import Sandbox
from packline.chat.templates.watching import WatchedTemplate
from packline.errors import RecipeError, Rejected
from packline.model.reasons import TEMPLATE_REFUSED

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

Tools = list[dict[str, Any]] | None


class JinjaRenderer:
    def __init__(
        self, source: str, variables: Mapping[str, Any], today: date, usual_tools: Tools = None
    ) -> None:
        """`usual_tools` are used for a chat that has no tools, if the template requires some."""
        environment = Sandbox(today)
        try:
            tree = environment.parse(source)
            constants = {n.value for n in tree.find_all(nodes.Const) if isinstance(n.value, str)}
            self.literal_text = " ".join(n.data for n in tree.find_all(nodes.TemplateData))
            self._template = environment.from_string(tree)
            self._watched = WatchedTemplate(source, today)
        except jinja2.TemplateSyntaxError as error:
            raise RecipeError(f"The chat template, line {error.lineno}: {error.message}") from None
        except (SyntaxError, RecursionError) as error:
            raise RecipeError(f"The chat template can't be compiled ({error}). Check its blocks.") from None
        self.source = source
        self.constants = sorted(constants)
        self.variables = {"documents": None, **variables}
        self._usual_tools = usual_tools

    def with_variables(self, variables: Mapping[str, Any]) -> "JinjaRenderer":
        changed = copy.copy(self)  # shares the compiled template
        changed.variables = self.variables | dict(variables)
        return changed

    def text(
        self,
        messages: Sequence[MessageDict],
        tools: Tools = None,
        *,
        prompt: bool = False,
        watcher: Watcher | None = None,
    ) -> str:
        """Render messages. With `prompt`, the text continues to where the model would start its reply.

        A `watcher` carries out each of the template's operations that could look inside a text.
        """
        variables = self.variables | {
            "messages": messages,
            "tools": tools or self._usual_tools,
            "add_generation_prompt": prompt,
        }
        try:
            return self._watched.render(variables, watcher) if watcher else self._template.render(variables)
        except Exception as error:  # a template can fail in any way that Python can
            why = str(error)[:300].rstrip(".")
            raise Rejected(TEMPLATE_REFUSED, f"The chat template refuses this chat: {why}.") from None
