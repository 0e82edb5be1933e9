"""Where a reader of the docs stands: a clone's example, and a small file for each name that they use."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packline.chat.templates.jinja import CHATML
from tests.support import EXAMPLE_MODEL, ROOT, SMOLLM2, YIZHAO, chat, read_lines, write_lines

DAY = "2026-01-31"

_EXAMPLES = read_lines(ROOT / "examples" / "chats.jsonl")
_TEXTS = [{"text": record["messages"][-1]["content"]} for record in _EXAMPLES[10:20]]

_LINES = {
    "data/chats.jsonl": _EXAMPLES[:5],
    f"chats/{DAY}/a.jsonl": _EXAMPLES[:5],
    "tickets/a.jsonl": _EXAMPLES[:5],
    "golden.jsonl": _EXAMPLES[5:10],
    "web/a.jsonl": _TEXTS[:5],
    "books/a.jsonl": _TEXTS[5:],
    "gsm8k/test.jsonl": [{"question": "How many spokes do three wheels of 32 spokes have?"}],
    "pairs.jsonl": [{"prompt": "Hi", "chosen": "Hello", "rejected": "Go away"}],
    "alpaca.json": [[{"instruction": "Add", "input": "2 and 2", "output": "4"}]],
    "rated.jsonl": [chat("Hi", "Hello", label=True, meta={"language": "en"})],
    "support.jsonl": [
        chat("Mail me at ann@example.com", "Sent.", id="t1", customer="acme", reward=1),
        chat("I lost the spare key.", "We can cut one.", id="t2", customer="acme", reward=1),
        chat("Are you open?", "Until six.", id="t3", customer="globex", reward=0),
    ],
    "squad.json": [
        {
            "data": [
                {
                    "paragraphs": [
                        {"context": "Hi", "qas": [{"id": 1, "question": "Who?", "answers": [{"text": "I"}]}]}
                    ]
                }
            ]
        }
    ],
    "both.json": [{"result": {"train": [chat("Hi", "Hello")], "test": [chat("Why", "So")]}}],
    "stories.jsonl": [{"story": "Five of twelve are sold.", "question": "Left?", "answer": "7"}],
    "formatted.jsonl": [{"text": "<|im_start|>Hi<|im_end|>"}],
    "prompts.csv": ["act,prompt", "Mechanic,Fix my bicycle."],
    "mgsm_ja.tsv": ["2たす2は?\t4", "3たす3は?\t6"],
    "my.jinja": [CHATML],
    f"{SMOLLM2}/chat_template.jinja": [CHATML],
    "sft.yaml": [(ROOT / "recipes" / "example.yaml").read_text().replace("../", "")],
}
_COPIES = {
    **{name: ROOT / name for name in ("recipes/example.yaml", "examples/chats.jsonl")},
    "examples/tokenizer.model": EXAMPLE_MODEL,
    f"{SMOLLM2}/tokenizer.model": EXAMPLE_MODEL,  # a folder of that name comes before the hub
    "tokenizer.model": YIZHAO / "tokenizer.model",
    "llama3/tokenizer.model": YIZHAO / "tokenizer.model",
}


@dataclass
class Workspace:
    """One page's folder, and what its earlier blocks have left."""

    folder: Path
    capsys: Any
    names: dict[str, Any] = field(default_factory=dict)  # of its Python
    result: Any = None  # of the last recipe
    fingerprints: dict[str, str] = field(default_factory=dict)  # the real one for each that it shows

    def __post_init__(self):
        for name, lines in _LINES.items():
            write_lines(self.folder / name, lines)
        for name, source in _COPIES.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            shutil.copy(source, self.folder / name)
