"""Train tokenizer.model on chats.jsonl. Both are for trying packline; the chats are model-written."""

import io
import json
from pathlib import Path

import sentencepiece

HERE = Path(__file__).parent

chats = [json.loads(line) for line in (HERE / "chats.jsonl").read_text(encoding="utf-8").splitlines()]
texts = [text for chat in chats for message in chat["messages"] for text in message.values()]
model = io.BytesIO()
sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=iter(texts),
    model_writer=model,
    model_type="bpe",
    vocab_size=1000,
    user_defined_symbols=["<|im_start|>", "<|im_end|>"],
    # These three keep any text as it is, line breaks included.
    byte_fallback=True,
    normalization_rule_name="identity",
    remove_extra_whitespaces=False,
    add_dummy_prefix=False,
    pad_id=3,
    minloglevel=2,
)
(HERE / "tokenizer.model").write_bytes(model.getvalue())
