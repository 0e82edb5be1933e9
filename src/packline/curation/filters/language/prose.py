"""Reduce texts to their prose. Code, data, formulas and addresses are in no language."""

import pyarrow as pa
import pyarrow.compute as pc

from packline.model.values.arrays import Ints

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
_KEYWORD = "(?:if|else|for|foreach|while|return|raise|yield|assert|continue|echo|public|private|var|const)"
# Signs that a line outside a fence is code or data.
_CODE_LINES = [
    r".*(?:[{}\[(]|[)\]\w\"'];)[ \t\r]*",
    r".*(?:\"\s*:\s*[\"\d\[{]|==|=>|!=|\+=|&&|\w::\w|\w\(\)| --\w).*",
    r"[ \t]*(?:[\w.\[\]]+,? ){1,3}= .*",
    r"[ \t]*(?:def|class|for|while|if|elif|with|except) .*:[ \t\r]*",
    r"[ \t]*(?:import |from \S+ import |#include|#!|//|\$ |[\w.]+\().*",
    rf"[ \t]+(?:{_KEYWORD}\b|# ).*",
    rf"{_KEYWORD} .*[$(=\[<].*",
    r"(?:public|private) (?:class|static) .*|echo .*|.*(?:\$\(|\$\{|\"\$[a-zA-Z]).*",
    r"[ \t]*(?:SELECT|FROM|WHERE|INSERT|UPDATE|DELETE|CREATE|(?:ORDER|GROUP) BY|(?:\w+ )?JOIN) .*",
    r"[ \t]*(?:- )?[a-z_][\w.-]*:(?: +\S+)?[ \t\r]*",
]
_INLINE = [r"`[^`\n]{1,200}`", r"</?[a-zA-Z][^<>\n]{0,200}>", r"(?:https?://|www\.)[!-~]+"]
# A run of ASCII with a digit or a symbol in it is a number, a name from code, a path or a formula.
_NOT_WORDS = r"[!-~]*(?:[0-9_=+/\\^<>@$%&{}~]|[a-z]\.[a-z]|[a-z][A-Z])[!-~]*"
# These are ranges because Unicode's classes, such as \pL, make RE2 several times slower.
_SYMBOLS = r"\x00-\x1f\"#(-*:;\[\]`|\x{2190}-\x{2bff}\x{fe0f}\x{1f000}-\x{1faff}"
_PUNCTUATION = r" ,.?!'\-"
_FILLER = rf"[{_SYMBOLS}{_PUNCTUATION}]{{3,}}|[{_SYMBOLS}]"


def prose_of(texts: pa.Array) -> pa.Array:
    """Each result is one line."""
    texts = pc.replace_substring_regex(texts, "(?s)" + "|".join(_BLOCKS), "\n")
    lines = _line_counts(texts)
    texts = pc.replace_substring_regex(texts, "(?m)^(?:{})$".format("|".join(_CODE_LINES)), "")
    code_lines = lines - _line_counts(texts)
    # In a program, the other lines are comments, strings or more code.
    texts = pc.if_else((code_lines >= 3) & (2 * code_lines >= lines), "", texts)
    for regex in ("|".join(_INLINE), _NOT_WORDS, _FILLER):
        texts = pc.replace_substring_regex(texts, regex, " ")
    return texts


def _line_counts(texts: pa.Array) -> Ints:
    """Blank lines don't count."""
    counts: Ints = pc.count_substring_regex(texts, r"\S.*").to_numpy()
    return counts
