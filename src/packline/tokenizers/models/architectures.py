"""Which of transformers' models keep the samples of a packed row apart.

A config does not show this reliably. Bloom mixes samples, but its config looks like any other. So does the
config of an LFM2 that leaves its layer types to the default. A model therefore counts as safe only if its
architecture is listed here.
"""

from collections.abc import Mapping
from typing import Any

# Each `model_type`, under the oldest release of transformers in which it was found to keep samples apart.
# tests/trainers/test_isolation.py runs them all in the newest, under every kind of attention. Before adding
# one, read its source too: a config may switch on layers that the default config lacks. Llama 4 passes
# those tests, but scales its attention by a token's position in the row, from the 8,192nd token on.
_BY_RELEASE = {
    (4, 57): """
        arcee aria aria_text aya_vision bitnet cohere cohere2 cohere2_vision deepseek_v2 deepseek_v3
        deepseek_vl ernie4_5 ernie4_5_moe flex_olmo gemma gemma2 gemma3_text glm glm4 glm4_moe gpt_neox
        granite helium hunyuan_v1_dense hunyuan_v1_moe idefics2 idefics3 internvl llama llava llava_next
        llava_onevision longcat_flash ministral mistral mistral3 mixtral modernbert-decoder olmo olmo2
        olmo3 ovis2 phi3 qwen2 qwen3 qwen3_moe seed_oss smollm3 smolvlm starcoder2 vaultgemma
    """,
    (5, 0): """
        cwm glm4_moe_lite granitemoe granitemoeshared jais2 minimax_m2 ministral3 nanochat olmoe phimoe
        qwen2_moe qwen3_vl solar_open
    """,
    (5, 10): """
        apertus cohere2_moe exaone4 exaone4_5 exaone_moe gemma3 gemma4 gemma4_text gemma4_unified
        gemma4_unified_text gpt2 gpt_bigcode gpt_neox_japanese hy_v3 hyperclovax jetmoe laguna mellum
        mistral4 mllama persimmon phi phi4_multimodal qwen3_vl_moe stablelm youtu
    """,
    (5, 20): """
        axk1 beam ctrl diffllama doge granite_swa granitemoe_swa hyperclovax_vision_v2 kimi_k25 kolibri1
        minicpm3 muse_glimmer nemotron
    """,
    (5, 27): """
        afmoe apertus1p5_text biogpt codegen dory ergo exaone falcon flint gpt_oss gptj internlm3
        iquestcoder llava_onevision1_5 minicpm5_moe molmo3 opt ovis2_5 param2moe
        sarvam_mla sarvam_moe xglm
    """,
}
KEEP_SAMPLES_APART = {name: release for release, names in _BY_RELEASE.items() for name in names.split()}
# These need four planes of positions, which `Collator` gives to an output that has images.
_WITH_IMAGES = KEEP_SAMPLES_APART | dict.fromkeys(["qwen2_vl", "qwen2_5_vl"], (5, 2))

IMAGE_MASKS_MOVE = (
    "the model lets an image's tokens see each other, which transformers gets wrong in packed rows"
)

_ATTENTION_LAYERS = ("full_attention", "sliding_attention", "chunked_attention")


def text_part(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """The language model's part of a config. A model that also takes images or sound nests that part."""
    for key in ("text_config", "llm_config", "language_config", "thinker_config"):
        if isinstance(config.get(key), Mapping):
            return text_part(config[key])
    return config


def why_samples_mix(
    config: Mapping[str, Any], release: tuple[int, ...] | None = None, *, has_images: bool = False
) -> str:
    """A clause that says why packing is not safe for this model.

    It is empty if packing is safe, or if the config names no model. `release` is the installed version of
    transformers, if known.
    """
    text = text_part(config)
    outer, inner = (str(each.get("model_type") or "") for each in (config, text))
    layers = text.get("layer_types")
    others = (
        {str(each) for each in layers if each not in _ATTENTION_LAYERS} if isinstance(layers, list) else ()
    )
    if others:
        return f"the model's {' and '.join(sorted(others)):.80} layers let one packed sample affect the next"
    if text.get("alibi"):
        return "the model uses ALiBi, and so ignores the positions that keep packed samples apart"
    if has_images and (outer == "gemma3" or text.get("use_bidirectional_attention") == "vision"):
        return IMAGE_MASKS_MOVE
    known = _WITH_IMAGES if has_images else KEEP_SAMPLES_APART
    for name in (outer, "" if inner.startswith(f"{outer}_text") else inner):
        if name and name not in known:
            return f"transformers' {name:.80} models are not among those known to keep packed samples apart"
        if name and release and release < known[name]:
            oldest = ".".join(map(str, known[name]))
            return f"{name} models are known to keep packed samples apart only from transformers {oldest} on"
    return ""
