"""Reduce texts to their prose. Code, data, formulas and addresses are in no language."""

import pyarrow as pa
import pyarrow.compute as pc

_BLOCKS = [
    r"```.*?(?:```|\z)",
    r"~~~.*?(?:~~~|\z)",
    r"<tool_call>.*?(?:</tool_call>|\z)",
    r"<tool_response>.*?(?:</tool_response>|\z)",
    r'""".*?(?:"""|\z)',
    r"/\*\s.*?(?:\*/|\z)",
    r"\$\$.*?(?:\$\$|\z)",
    r'\A\s*(?:\{\s*["\']|\[\s*["\'{\[]).*[}\]]\s*\z',  # all of it is JSON
]
# Signs that a line outside a fence is code or data.
_CODE_LINES = [
    r".*(?:[{}\[(]|[)\]\w\"'];)[ \t\r]*",
    r".*(?:\"\s*:\s*[\"\d\[{]|==|=>|!=|\+=|&&|\w::\w|\w\(\)| --\w).*",
    r"[ \t]*(?:[\w.\[\]]+,? ){1,3}= .*",
    r"[ \t]*(?:def|class|for|while|if|elif|with|except) .*:[ \t\r]*",
    r"[ \t]*(?:import |from \S+ import |#include|#!|//|\$ |[\w.]+\().*",
    r"[ \t]+(?:return|raise|yield|assert|#) .*",
    r"[ \t]*(?:SELECT|FROM|WHERE|INSERT|UPDATE|DELETE|CREATE|(?:ORDER|GROUP) BY|(?:\w+ )?JOIN) .*",
    r"[ \t]*(?:- )?[a-z_][\w.-]*:(?: +\S+)?[ \t\r]*",
]
_INLINE = [r"`[^`\n]{1,200}`", r"</?[a-zA-Z][^<>\n]{0,200}>", r"(?:https?://|www\.)[!-~]+"]
# A run of ASCII with a digit or a symbol in it is a number, a name from code, a path or a formula.
_NOT_WORDS = r"[!-~]*(?:[0-9_=+/\\^<>@$%&{}~]|[a-z]\.[a-z]|[a-z][A-Z])[!-~]*"
_STEPS = [
    ("(?s)" + "|".join(_BLOCKS), "\n"),
    ("(?m)^(?:{})$".format("|".join(_CODE_LINES)), ""),
    ("|".join(_INLINE), " "),
    (_NOT_WORDS, " "),
    (r"[^\pL\pM]{3,}|[^\pL\pM ,.?!'’¿¡，。、？！-]", " "),
]


def prose_of(texts: pa.Array) -> pa.Array:
    """Each result is one line."""
    for regex, replacement in _STEPS:
        texts = pc.replace_substring_regex(texts, regex, replacement)
    return texts
