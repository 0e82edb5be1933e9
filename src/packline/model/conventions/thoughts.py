"""The tags in which a reply's text may hold its reasoning."""

import re

CLOSING_TAG_OF = {"<think>": "</think>", "[THINK]": "[/THINK]", "<seed:think>": "</seed:think>"}
THOUGHT_TAGS = frozenset([*CLOSING_TAG_OF, *CLOSING_TAG_OF.values()])

# A closing tag stands alone if the prompt opened the thought, as DeepSeek-R1's does.
ENDS_AN_OPEN_THOUGHT = re.compile(r"(?<=[\n.!?。！？])</think>|^</think>|</think>(?=\r?\n)")
