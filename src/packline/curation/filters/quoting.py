"""Find Markdown's code, in which a reply shows text rather than says it."""

import re

_CODE = re.compile(r"```.*?```|~~~.*?~~~|``[^\n]{1,200}?``|`[^`\n]+`", re.DOTALL)


def without_code(text: str) -> str:
    """Replace each fenced block and code span with a placeholder. A fence that is never closed stays."""
    return _CODE.sub("…", text)
