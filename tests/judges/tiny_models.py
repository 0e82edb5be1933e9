"""Tiny random models of transformers' architectures, and stand-ins for flash attention's kernels."""

import copy
import re
from itertools import pairwise

import torch
import transformers
from transformers import modeling_flash_attention_utils as flash
from transformers.integrations import flash_attention
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as CAUSAL
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES as WITH_IMAGES

# For each size, the keys under which some config has it.
_SIZES = {
    2: """num_attention_heads num_key_value_heads n_head n_heads num_heads attention_heads kv_n_heads
        decoder_attention_heads encoder_attention_heads num_kv_heads swa_num_attention_heads
        swa_num_key_value_heads num_global_key_value_heads linear_num_key_heads linear_num_value_heads
        num_experts_per_tok moe_topk moe_k top_k_experts index_n_heads""",
    1: "n_group topk_group depth n_groups mamba_n_groups",
    4: """num_experts num_local_experts n_routed_experts moe_num_experts zero_expert_num mamba_n_heads
        mamba_num_heads""",
    8: """sliding_window attention_chunk_size window_size index_topk rotary_dim qk_rope_head_dim
        qk_nope_head_dim""",
    16: """head_dim v_head_dim qk_head_dim global_head_dim swa_head_dim kv_channels kv_lora_rank q_lora_rank
        linear_key_head_dim linear_value_head_dim mamba_d_head mamba_head_dim mamba_d_state ssm_state_size
        state_size chunk_size mamba_chunk_size hidden_size_per_layer_input index_head_dim""",
    32: """hidden_size n_embd n_embed d_model embed_dim emb_dim embedding_size word_embed_proj_dim
        intermediate_size ffn_dim decoder_ffn_dim encoder_ffn_dim n_inner dff ffn_hidden_size
        moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size intermediate_size_mlp
        expert_ffn_hidden_size dense_intermediate_size moe_shared_expert_intermediate_size lru_width
        attention_hidden_size out_hidden_size projection_dim""",
}
_SIZE_OF = {key: size for size, keys in _SIZES.items() for key in keys.split()}
_TIED_TO_LAYERS = ["per_layer_config", "n_recurrent_layers"]
_MOST_PARAMETERS = 40_000_000
_MOST_LAYERS = 6  # enough for one round of any pattern of sliding and full attention


def shrunk(keys, vocab_size):
    small = {}
    layers = keys.get("num_hidden_layers") or 0
    is_tower = "vocab_size" not in keys  # for images or sound, which no text passes through
    if layers > _MOST_LAYERS and not is_tower and not any(map(keys.get, _TIED_TO_LAYERS)):
        per_layer = {
            key: each for key, each in keys.items() if isinstance(each, list) and len(each) == layers
        }
        keys = keys | {key: each[:_MOST_LAYERS] for key, each in per_layer.items()}
        keys["num_hidden_layers"] = _MOST_LAYERS
    for key, value in keys.items():
        if isinstance(value, dict):
            value = shrunk(value, vocab_size)
        elif key in ("vocab_size", "vocab_size_per_layer_input"):
            value = vocab_size
        elif key in ("pad_token_id", "bos_token_id", "eos_token_id") and value is not None:
            value = 0
        elif key in _SIZE_OF and (type(value) is int or (value is None and _is_needed(key))):
            value = _SIZE_OF[key]
        elif key in _SIZE_OF and isinstance(value, list):
            value = [_SIZE_OF[key]] * len(value)
        elif key == "is_decoder":
            value = True
        elif isinstance(value, float) and re.search("drop|jitter", key):
            value = 0.0
        small[key] = value
    if "qk_rope_head_dim" in small and "head_dim" in small and keys["head_dim"] == keys["qk_rope_head_dim"]:
        small["head_dim"] = small["qk_rope_head_dim"]
    if "rope_parameters" in small and re.match(r"qwen2(_5)?_vl|glm4v|glm_ocr", small.get("model_type", "")):
        pairs = int(8 * small["rope_parameters"].get("partial_rotary_factor", 1))
        small["rope_parameters"]["mrope_section"] = [pairs - 2, 1, 1]
    return small


def _is_needed(key):
    """Some configs have no default for these."""
    return key in ("head_dim", "num_key_value_heads") or "expert" in key or key.endswith("_group")


def classes_of(model_type):
    """A model that takes images may load as either of two."""
    names = {table[model_type] for table in (CAUSAL, WITH_IMAGES) if model_type in table}
    return [getattr(transformers, name) for name in sorted(names)]


def tiny_model(model_type, vocab_size, model_class=None, **changes):
    """It has the first layers of the default config, and large weights, so that what a token sees shows."""
    defaults = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(changes))
    config = type(defaults).from_dict(shrunk(defaults.to_dict(), vocab_size) | changes)
    model_class = model_class or getattr(transformers, CAUSAL[model_type])
    if model_class.config_class is not type(config):
        config = config.get_text_config()
    with torch.device("meta"):
        if model_class(copy.deepcopy(config)).num_parameters() > _MOST_PARAMETERS:
            raise ValueError("it is still large")
    torch.manual_seed(0)
    model = model_class(config)
    with torch.no_grad():
        for weights in model.parameters():
            if weights.ndim > 1:
                weights.normal_(std=0.1)
    return model.train()


def _attention(q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0):
    """It caps no scores, which plays no part in what a token sees."""
    distance = torch.arange(q.shape[1])[:, None] - torch.arange(k.shape[1])
    mask = distance >= 0 if causal else torch.ones_like(distance, dtype=torch.bool)
    if window_size[0] >= 0:
        mask &= distance <= window_size[0]
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q, k, v, mask, scale=softmax_scale, enable_gqa=True).transpose(1, 2)


def _varlen_attention(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k,
    softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0,
):  # fmt: skip
    assert cu_seqlens_q.dtype == torch.int32 and torch.equal(cu_seqlens_q, cu_seqlens_k)
    assert cu_seqlens_q[-1] == len(q) and max_seqlen_q == max_seqlen_k >= cu_seqlens_q.diff().max()
    parts = [slice(*ends) for ends in pairwise(cu_seqlens_q.tolist())]
    options = softmax_scale, causal, window_size
    return torch.cat([_attention(q[None, n], k[None, n], v[None, n], *options)[0] for n in parts])


def use_attention(model, implementation):
    """Flash attention needs a GPU, so its two kernels are replaced. They get what the real ones would."""
    if implementation == "flash_attention_2":
        flash_attention.get_target_dtype = lambda *_: None
        flash.lazy_import_flash_attention = lambda *_, **__: (
            (_attention, _varlen_attention, None, flash._pad_input, flash._unpad_input),
            (flash._lazy_define_process_function(_varlen_attention), None),
        )
    for module in model.modules():
        if isinstance(getattr(module, "config", None), transformers.PretrainedConfig):
            module.config._attn_implementation = implementation
