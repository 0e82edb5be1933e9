"""Print what mistral-common makes of a tekken file, as JSON: its ids for some records, and its own template.

python mistral_judge.py JSON_LINES TEKKEN...
"""

import json
import sys
from pathlib import Path

from mistral_common.integrations.chat_templates import chat_templates
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import ValidationMode
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer


def judged(path, records):
    whole = MistralTokenizer.from_file(path, mode=ValidationMode.finetuning)
    tekken = whole.instruct_tokenizer.tokenizer
    ids = [
        tekken.encode(record["text"], bos=True, eos=True)
        if "text" in record
        else whole.encode_chat_completion(ChatCompletionRequest(messages=record["messages"])).tokens
        for record in records
    ]
    return {
        "ids": ids,
        "specials": {tekken.id_to_piece(n): n for n in range(tekken.num_special_tokens)},
        "size": tekken.n_words,
        "pad": tekken.pad_id,
        "template": chat_templates.convert_tokenizer_to_chat_template(path),
    }


if __name__ == "__main__":
    records = [json.loads(line) for line in Path(sys.argv[1]).read_bytes().splitlines()]
    print(json.dumps([judged(path, records) for path in sys.argv[2:]]))
