"""Judge outputs with images by transformers' own processors and models.

    python images_judge.py FOLDER

FOLDER/cases.json has a model folder and some chats for each case. FOLDER/seen.json gets the ids that the
processor gives each chat. A case with printed lines is also trained, with a tiny random model.
"""

import copy
import json
import os
import sys
from pathlib import Path
from unittest import mock

import torch
import transformers
from tiny_models import WITH_IMAGES, shrunk, tiny_model, use_attention
from transformers import ProcessorMixin
from transformers.image_utils import load_image

import packline

# Without torchvision there is no video processor, and no chat here needs one.
ProcessorMixin.check_argument_for_proper_class = lambda *_: None
_IMAGE_PROCESSORS = {"Qwen2_5_VL": "Qwen2VL", "Qwen3VL": "Qwen2VL"}
_OTHER_PARTS = {"Gemma4": {"feature_extractor": None, "video_processor": None}}


def load_processor(folder, changes):
    if not Path(folder).exists():
        processor = transformers.AutoProcessor.from_pretrained(folder)
    else:
        name = json.loads(Path(folder, "preprocessor_config.json").read_text())["processor_class"]
        name, own = name.removesuffix("Processor"), Path(folder, "processor_config.json")
        images = getattr(transformers, f"{_IMAGE_PROCESSORS.get(name, name)}ImageProcessorPil")
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        processor = getattr(transformers, f"{name}Processor")(
            image_processor=images.from_pretrained(folder),
            tokenizer=tokenizer,
            chat_template=tokenizer.chat_template,
            **_OTHER_PARTS.get(name, {}),
            **(json.loads(own.read_text()) if own.exists() else {}),
        )
    for name, value in changes.items():
        setattr(processor.image_processor, name, value)
    return processor


def alone(processor, chat, folder):
    """What the model gets for this chat without packline, or None if the processor refuses it."""
    parts = [part for message in chat["messages"] for part in message["content"]]
    images = [load_image(str(Path(folder, part["path"]))) for part in parts if part["type"] == "image"]
    text = processor.apply_chat_template(chat["messages"])
    try:
        return processor(
            text=[text], images=[images] if images else None, add_special_tokens=False, return_tensors="pt"
        )
    except ValueError as error:
        assert "aspect ratio" in str(error), error
        return None


def vision_model(model_type, processor):
    token = processor.tokenizer.convert_tokens_to_ids
    defaults = transformers.AutoConfig.for_model(model_type).to_dict()
    text = {"num_hidden_layers": 2}
    vision = {"num_hidden_layers": 1}
    if model_type.startswith("qwen"):
        keys = {"image_token_id": token("<|image_pad|>"), "video_token_id": token("<|video_pad|>")}
        keys |= {
            "vision_start_token_id": token("<|vision_start|>"),
            "vision_end_token_id": token("<|vision_end|>"),
        }
        vision = {
            "depth": 1,
            "deepstack_visual_indexes": [0],
            "fullatt_block_indexes": [0],
            "window_size": 112,
        }
        rope = defaults["text_config"]["rope_parameters"] | {
            "mrope_section": [4, 2, 2],
            "partial_rotary_factor": 1.0,
        }
        text |= {"rope_parameters": rope}
        text |= {
            "layer_types": [
                "linear_attention" if model_type == "qwen3_5" else "full_attention",
                "full_attention",
            ]
        }
    elif model_type == "idefics3":
        keys = {"image_token_id": token("<image>"), "scale_factor": 2}
        vision |= {"image_size": 32, "patch_size": 8}
    else:
        keys = {"image_token_id": processor.tokenizer.image_token_id}
        text |= {"layer_types": ["sliding_attention", "full_attention"]}
        if model_type == "gemma3":
            keys = {"image_token_index": keys["image_token_id"], "mm_tokens_per_image": 4}
            vision |= {"image_size": 32, "patch_size": 8}
        else:
            text |= {"use_bidirectional_attention": None, "per_layer_config": None}
            defaults["vision_config"] = transformers.AutoConfig.for_model("gemma4_vision").to_dict()
    size = len(processor.tokenizer)
    for name, own in (("text_config", text), ("vision_config", vision)):
        keys[name] = shrunk(defaults[name] | own, size) | own
    return tiny_model(model_type, size, getattr(transformers, WITH_IMAGES[model_type]), **keys)


@torch.no_grad()
def log_probs(model, inputs):
    return model(**{name: each for name, each in inputs.items() if name != "labels"}).logits.log_softmax(-1)


def train(case, processor, inputs):
    """Give each batch that the trainer got to the untrained model, and compare with each sample alone."""
    model = vision_model(case["model_type"], processor)
    untrained, batches = copy.deepcopy(model), []
    step = transformers.Trainer.training_step

    def watched(trainer, model, batch, *others):
        batches.append(dict(batch))
        return step(trainer, model, batch, *others)

    with mock.patch.object(transformers.Trainer, "training_step", watched):
        exec(case["lines"], names := {"model": model, "processor": processor})
    expected = [(each["input_ids"][0].tolist(), log_probs(untrained, each)[0]) for each in inputs if each]
    changes, found, shared = {}, set(), False
    for attention in case["attentions"]:
        use_attention(untrained, attention)
        for batch in batches:
            for row, values in zip(batch["input_ids"].tolist(), log_probs(untrained, batch), strict=True):
                for number, (ids, wanted) in enumerate(expected):
                    for start in (n for n in range(len(row)) if row[n : n + len(ids)] == ids):
                        change = (values[start : start + len(ids)] - wanted).abs().nan_to_num(1).max().item()
                        changes[attention] = max(changes.get(attention, 0), change)
                        found.add(number)
                        shared |= start > 0
    weights = zip(model.named_parameters(), untrained.parameters(), strict=True)
    learned = [name for (name, new), old in weights if not torch.equal(new, old)]
    return {
        "changes": changes,
        "found": len(found),
        "is_held": bool(
            names["collator"]
            and any(Path(case["output"]).parent.glob(f".readers/{Path(case['output']).name}.*"))
        ),
        "shared_rows": shared,
        "learned_to_see": any("vis" in name for name in learned),
    }


def refusal(output, processor):
    try:
        packline.Collator(output, processor)
    except packline.PacklineError as error:
        return str(error)
    return None


def judged(case):
    processor = load_processor(case["model"], case.get("processor", {}))
    inputs = [alone(processor, chat, case["data"]) for chat in case["chats"]]
    seen = {"ids": [each and each["input_ids"][0].tolist() for each in inputs]}
    if "lines" in case:  # they set the limits themselves
        seen |= train(case, load_processor(case["model"], {}), inputs)
    if "others" in case:
        seen["refusals"] = [refusal(case["output"], load_processor(*each)) for each in case["others"]]
    return seen


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    os.chdir(sys.argv[1])
    os.environ["HF_DATASETS_CACHE"] = os.path.abspath("cache")
    cases = json.loads(Path("cases.json").read_text())
    Path("seen.json").write_text(json.dumps({name: judged(case) for name, case in cases.items()}))
