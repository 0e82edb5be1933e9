"""The original templates in the trl wheel, each with a small tokenizer that has its tags as tokens."""

import json
import re
from functools import cache
from typing import NamedTuple

from packline.chat.encoder import Encoder
from packline.chat.settings import Settings
from packline.tokenizers import TokenizerFiles
from packline.tokenizers.spec import added_token
from tests.support import MATERIAL
from tests.tokenizers.samples import byte_level_spec

FOLDER = MATERIAL / "trl" / "chat_templates"
NAMES = sorted(path.stem for path in FOLDER.glob("*.jinja") if not path.stem.endswith("_training"))


class Family(NamedTuple):
    """Model-written from the templates' text. packline is never told the stops."""

    title: str
    stops: tuple[str, ...]  # what may end a reply
    headers: tuple[str, ...]  # one of these comes before each reply
    eos: str = "</s>"  # where it differs from the stops, they can only be learned from the template


CHATML = ("<|im_end|>",), ("<|im_start|>assistant\n",)
DEEPSEEK_END = "<｜end▁of▁sentence｜>"
FAMILIES = {
    "cohere": Family("Cohere", ("<|END_OF_TURN_TOKEN|>",), ("<|CHATBOT_TOKEN|>",)),
    "deepseek": Family("DeepSeek", (DEEPSEEK_END,), ("<｜Assistant｜>",), DEEPSEEK_END),
    "gemma4|diffusion_gemma": Family("Gemma 4", ("<turn|>", "<|tool_response>"), ("<|turn>model\n",)),
    "gemma": Family("Gemma 1 to 3", ("<end_of_turn>",), ("<start_of_turn>model\n",)),
    "glm": Family("GLM", ("<|user|>", "<|observation|>", "<|assistant|>"), ("<|assistant|>",)),
    "gptoss": Family("gpt-oss", ("<|end|>", "<|return|>", "<|call|>"), ("<|start|>assistant",)),
    "idefics|smolvlm": Family("Idefics, SmolVLM", ("<end_of_utterance>",), ("Assistant:",)),
    "inkling": Family("Inkling", ("<|content_model_end_sampling|>",), ("<|message_model|>",)),
    "laguna": Family("Laguna", ("</assistant>",), ("<assistant>",)),
    "lfm2": Family("LFM2", *CHATML),
    "llama3": Family("Llama 3", ("<|eot_id|>",), ("assistant<|end_header_id|>\n\n",)),
    "llava": Family("LLaVA-NeXT", ("</s>",), ("[/INST]",)),
    "mistral": Family("Mistral", ("</s>",), ("[/INST]",)),
    "muse": Family("Muse", ("<|eot|>", "<|eom|>"), ("<|start|>assistant",)),
    "nemotron": Family("Nemotron 3", *CHATML),
    "olmo3": Family("OLMo 3", ("<|im_end|>", "</s>"), CHATML[1]),
    "phi": Family("Phi", ("<|end|>", "<|im_end|>"), ("<|assistant|>", "assistant<|im_sep|>")),
    "qwen": Family("Qwen", *CHATML),
    "smollm2": Family("SmolLM2", *CHATML),
}

_TAG = re.compile(r"<[|｜/]?[\w▁:/\"]+[|｜]?>|\[/?[A-Z_]{3,}\]|\[gMASK\]")
# Some templates build these from a role's name.
_BUILT_TAGS = ["<s>", "</s>", "<|system|>", "<|user|>", "<|assistant|>", "<|tool|>"]


def family_of(name):
    return next(family for start, family in FAMILIES.items() if re.match(start, name))


def source_of(name):
    return (FOLDER / f"{name}.jinja").read_text(encoding="utf-8")


def files_for(name):
    """As in real models, think and tool tags are added tokens that are not special."""
    tags = sorted({*_TAG.findall(source_of(name)), *_BUILT_TAGS})
    spec = byte_level_spec()
    spec["added_tokens"] = [
        added_token(tag, 1000 + n, special=not re.fullmatch(r"</?\w+>", tag) or tag in _BUILT_TAGS)
        for n, tag in enumerate(tags)
    ]
    named = {"bos_token": "<s>", "eos_token": family_of(name).eos}
    return TokenizerFiles("json", json.dumps(spec).encode(), named=named)


@cache
def encoder_of(name, variables="{}", split_turns="auto"):
    return Encoder(files_for(name), Settings(source_of(name), variables=variables, split_turns=split_turns))


@cache
def their_tokenizer(name):
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast

    files = files_for(name)
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(files.model.decode()), **files.named)
