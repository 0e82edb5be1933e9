"""Which of transformers' classes a `vocab.json` and `merges.txt` belong to.

The two files don't say how text is normalized and split into words before the merges apply. transformers has
that in the code of each class. Only the classes here are known to give the same ids in packline.
"""

import re
from typing import Any, NamedTuple

from packline.errors import RecipeError
from packline.tokenizers.base import tokenizer_error
from packline.tokenizers.files.folder import ModelFolder
from packline.tokenizers.patterns import PATTERNS


class BpeClass(NamedTuple):
    names: list[str]  # the values of `tokenizer_class`, without "Fast"
    model_types: list[str]
    named: dict[str, str]  # the named tokens, where the config gives no others
    # Matches each ASCII token that merges can make inside one of this class's words.
    possible_token: re.Pattern[str]
    pattern: str = ""  # the regex that splits text into words, if it is not GPT-2's
    normalizer: dict[str, Any] | None = None


_END = "<|endoftext|>"
_IN_GPT2_WORD = re.compile(r"'(re?|ve?|ll?|[stmd])| ?[A-Za-z]+| ?\d+| ?[^\sA-Za-z\d]+|\s+", re.ASCII)

GPT2 = BpeClass(
    names=["GPT2Tokenizer", "CodeGenTokenizer"],
    model_types=["gpt2", "gpt_neo", "gptj", "opt", "codegen", "phi"],
    named={"bos_token": _END, "eos_token": _END, "unk_token": _END},
    possible_token=_IN_GPT2_WORD,
)
ROBERTA = BpeClass(
    names=["RobertaTokenizer", "BartTokenizer", "LongformerTokenizer"],
    model_types=["roberta", "bart", "longformer"],
    named={"bos_token": "<s>", "cls_token": "<s>", "eos_token": "</s>", "sep_token": "</s>"}
    | {"unk_token": "<unk>", "pad_token": "<pad>", "mask_token": "<mask>"},
    possible_token=_IN_GPT2_WORD,
)
QWEN2 = BpeClass(
    names=["Qwen2Tokenizer"],
    model_types=[
        *["qwen2", "qwen2_moe", "qwen2_vl", "qwen2_5_vl"],
        *["qwen3", "qwen3_moe", "qwen3_next", "qwen3_vl", "qwen3_vl_moe"],
    ],
    named={"eos_token": _END, "pad_token": _END, "unk_token": _END},
    possible_token=re.compile(r"[^\r\nA-Za-z\d]?[A-Za-z]+| ?[^\sA-Za-z\d]+[\r\n]*|\s+", re.ASCII),
    pattern=PATTERNS["qwen2"][0],
    normalizer={"type": "NFC"},
)
CLASSES = [GPT2, ROBERTA, QWEN2]


def class_of(folder: ModelFolder) -> BpeClass:
    config, model = folder.read_json("tokenizer_config.json"), folder.read_json("config.json")
    name = str(config.get("tokenizer_class") or model.get("tokenizer_class") or "").removesuffix("Fast")
    model_type = model.get("model_type")
    if not name and not model_type:
        raise tokenizer_error(
            f"vocab.json and merges.txt in {folder.root} don't say how text is split into words, and no "
            "config there names a tokenizer_class or a model_type. Add the model's config.json and "
            'tokenizer_config.json. For GPT-2\'s way, the second can be {"tokenizer_class": "GPT2Tokenizer"}.'
        )
    by_name = next((each for each in CLASSES if name in each.names), None)
    by_type = next((each for each in CLASSES if model_type in each.model_types), None)
    if name and not by_name:
        raise needs_tokenizer_json(folder, f"packline doesn't know how {name:.80} splits text")
    # Many models name a class that splits text otherwise than they were trained to. SmolLM2 and Phi-4 name
    # GPT-2's, for example. So the model's type must be known, and must agree.
    if (found := by_name or by_type) is None or (model_type and found is not by_type):
        doubt = f", and can't be sure that {name} is right for it" if name else ""
        raise needs_tokenizer_json(
            folder, f"packline doesn't know how this {model_type!s:.80} model splits text{doubt}"
        )
    if _has_own_code(config):
        raise needs_tokenizer_json(folder, "its auto_map says that the tokenizer has code of its own")
    for key in [
        "split_special_tokens",
        "fix_mistral_regex",
        *(["add_prefix_space"] if found.pattern else []),
    ]:
        if config.get(key):
            raise needs_tokenizer_json(folder, f"packline can't follow {key} in its tokenizer_config.json")
    return found


def _has_own_code(config: dict[str, Any]) -> bool:
    auto_map = config.get("auto_map") or {}
    return not isinstance(auto_map, dict) or "AutoTokenizer" in auto_map


def needs_tokenizer_json(folder: ModelFolder, reason: str) -> RecipeError:
    return tokenizer_error(
        f"vocab.json and merges.txt in {folder.root} are not enough: {reason}. Add the tokenizer.json that "
        "the model came with. If it never had one, make one with transformers' `save_pretrained`."
    )
