"""Follow each page's blocks from top to bottom, as a reader would."""

import pytest

import packline
from tests.docs import commands, pictures, recipes, scripts
from tests.docs.pages import PAGES, blocks_of
from tests.docs.workspace import Workspace
from tests.sources.test_hub import LIKE_GSM8K

BY_LANGUAGE = {
    "sh": commands.shell,
    "console": commands.console,
    "yaml": recipes.recipe,
    "python": scripts.python,
}

# The blocks that need another check, by their page and some text that only they have.
OTHER_CHECKS = {
    "README.md": {"name: chats": recipes.written_by_init},
    "airflow.md": {"export → ": pictures.stages},
    "curate.md": {"mix:": recipes.small_mix, "token_share": pictures.share},
    "data.md": {'"tools"': pictures.tool_chat, '"reason"': pictures.reject},
    "fields.md": {'"story"': pictures.unused_story},
    "images.md": {
        "A pear.": pictures.with_its_photo,
        "photos/chats.jsonl": recipes.for_vision,
        "longest_edge": recipes.for_vision,
    },
    "development.md": {"pipeline.py": pictures.source_folder},
    "output.md": {"latest.json": pictures.output_folder, "open_file": scripts.on_the_example},
    "plugins.md": dict.fromkeys(
        ["# rated.py", "entry-points"], lambda *_: None
    ),  # tests/test_plugins.py installs it
    "reader.md": {
        "load_state_dict": scripts.on_the_example,
        '"step"': pictures.reader_state,
        "data_loader": scripts.without(packline.Reader, "data_loader"),  # tests/judges/loader_judge.py
        "with shift_labels": pictures.shifted_row,
    },
    "reasoning.md": {
        '"2 + 3?"': pictures.remember_chat,
        '"Rain in Oslo?"': pictures.remember_chat,
        "sample 1 of 2": pictures.samples_under("qwen3"),
        "the only sample": pictures.samples_under("gptoss"),
    },
    "sources.md": {"path: prompts.csv": recipes.written_by_init},
    "spark.md": {  # tests/frames/
        "export(": scripts.without(packline, "export", df=None),
        "stream(": scripts.without(packline, "stream", df=None, rank=0, world_size=1),
    },
    "tasks.md": {
        "chosen_ids  ": pictures.row("trl", "abCD", "abE", pairs=True),
        **dict.fromkeys(["DPOTrainer", "RewardTrainer", "GRPOTrainer"], scripts.as_printed),
    },
    "trainers.md": {
        "segment_ids  ": pictures.row("generic", "aBC", "dE"),
        "seq_lengths  ": pictures.row("trl", "aBC", "dE"),
        "attention_mask  1 1 1\n": pictures.row("unsloth", "aBC"),
        "actual_seq_len  ": pictures.row("mindformers", "abCD", "eFG"),
        "attention_mask  1 1 1 2": pictures.row("yizhao", "abCD", "eFG"),
        "seq_start_id  ": pictures.row("megatron_bridge", "abCD", "eFG"),
        "TrainingArguments": scripts.as_printed,
        "skip_prepare_dataset": scripts.as_printed,
        "import unsloth": scripts.as_printed,
        **dict.fromkeys(["tokenized_path", "sample_packing"], scripts.keys_as_printed),
        **dict.fromkeys(["swift sft", "torchrun"], scripts.command_as_printed),
        "train_dataset:": scripts.mindformers_settings,
        "mindspore": scripts.as_printed,
        "train-source0": pictures.blend,
        "blend_per_split": scripts.megatron_settings,
        "pretrain_gpt.py": scripts.megatron_command,
        "PackedSequenceSpecs": scripts.bridge_settings,
    },
}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)])
def test_every_block_is_true_of(page, tmp_path, capsys, monkeypatch, request):
    if page == "hub.md":
        request.getfixturevalue("hub").commit("openai/gsm8k", LIKE_GSM8K)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0}, raising=False)  # workers are slow to start
    work, others = Workspace(tmp_path, capsys), OTHER_CHECKS.get(page, {})

    for block in blocks_of(page):
        check = next((others[text] for text in others if text in block.text), BY_LANGUAGE.get(block.language))
        try:
            assert check, "Nothing checks this block. Add it to OTHER_CHECKS."
            check(work, block.text)
        except BaseException as error:
            error.add_note(f"In the block at {PAGES[page]}:{block.line}")
            raise


def test_each_other_check_is_for_one_block():
    counts = {
        (page, text): sum(text in block.text for block in blocks_of(page))
        for page, checks in OTHER_CHECKS.items()
        for text in checks
    }

    assert counts == dict.fromkeys(counts, 1)
