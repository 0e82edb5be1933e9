"""Model folders with a small tokenizer, and configs as transformers saves them."""

import json

from packline.chat.templates.jinja import CHATML
from tests.tokenizers.samples import byte_level_spec

LLAMA = {"model_type": "llama", "num_hidden_layers": 2}
LFM2 = {"model_type": "lfm2", "num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]}
QWEN3_5_TEXT = {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
}
QWEN3_5 = {"model_type": "qwen3_5", "text_config": QWEN3_5_TEXT}
BLOOM = {"model_type": "bloom"}


def model_files(config=None, **others):
    """By name. `others` are more JSON files, or replace the usual ones."""
    documents = {
        "tokenizer": byte_level_spec(),
        "tokenizer_config": {"eos_token": "<|im_end|>", "pad_token": "</s>", "chat_template": CHATML},
        "config": config,
    }
    return {
        f"{name}.json": json.dumps(each) for name, each in (documents | others).items() if each is not None
    }


def write_model(folder, config=None, **others):
    """Gives the keys of a recipe that uses it."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in model_files(config, **others).items():
        (folder / name).write_text(text)
    return {"tokenizer": {"path": str(folder)}, "chat": {"template": None}}
