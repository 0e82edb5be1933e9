"""The `verl` trainer: tokenized samples for its SFT trainer, and untokenized prompts for RL."""

import glob
import json
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from packline.model.conventions.keys import Record
from packline.model.example import Example, Task
from packline.model.splits import TRAIN
from packline.trainers.base import RowSpec, Trainer
from packline.trainers.one_sample import OneSample
from packline.trainers.records import (
    RecordSettings,
    RecordTrainer,
    has_plain_prompts,
    prompt_of,
    unread_fields,
    with_kept,
)
from packline.trainers.training_code import StoredVersion, command

_DATASET = "verl_dataset.py"
_OWN_COLUMNS = ("data_source", "reward_model", "extra_info")


def _hydra(value: Any) -> str:
    """Format a value for Hydra's command line, which differs from JSON in its keys and its escapes."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_hydra(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_hydra, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    # Backslashes are doubled only before an interpolation or a quote, the closing one included.
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    text = re.sub(r'(\\*)"', r'\1\1\\"', text)
    return '"' + re.sub(r"(\\+)\Z", r"\1\1", text) + '"'


def _patterns(stored: StoredVersion, split: str) -> str:
    """verl gives each path to `datasets`, which takes it for a pattern. It would also expand `${x}` twice."""
    return _hydra([glob.escape(path).replace("$", "[$]") for path in stored.paths(split)])


def _dataset_file() -> dict[str, bytes]:
    return {_DATASET: files(__package__).joinpath(f"{_DATASET}.txt").read_bytes()}


def _dataset_class(stored: StoredVersion, name: str) -> list[str]:
    return [f"data.custom_cls.path={_hydra(f'{stored.folder}/{_DATASET}')}", f"data.custom_cls.name={name}"]


class Verl(OneSample):
    """verl has no path for token ids, so the version brings a dataset class that verl loads."""

    formats = ("parquet",)
    language = "sh"

    def for_task(self, task: Task) -> Trainer | None:
        return {"sft": self, "rl": VerlPrompts()}.get(task)

    def other_files(self) -> dict[str, bytes]:
        return _dataset_file()

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        arguments = [
            f"data.train_files={_hydra(stored.paths(TRAIN))}",
            *([f"data.val_files={_hydra(stored.paths(stored.validation))}"] if stored.validation else []),
            *_dataset_class(stored, "Samples"),
            "data.pad_mode=no_padding",
            f"data.max_token_len_per_gpu={spec.length}",
            # Removing the padding joins a batch's samples into one row.
            f"model.use_remove_padding={_hydra(spec.may_pack)}",
        ]
        start = 'torchrun --standalone --nproc-per-node=gpu -m verl.trainer.sft_trainer model.path="$MODEL"'
        return command(start, arguments)


class VerlPrompts(RecordTrainer):
    """Other fields are repeated in `extra_info`, since a reward function gets no other column."""

    formats = ("parquet",)  # in JSON, verl would guess the types, and turn a date into a datetime
    language = "sh"
    needs_truth = True

    def record(
        self, example: Example, truth: Any, kept: Record, line: int, settings: RecordSettings
    ) -> Record:
        given: Record = {name: kept[name] if type(kept.get(name)) is dict else {} for name in _OWN_COLUMNS}
        others = {name: value for name, value in kept.items() if name not in _OWN_COLUMNS}
        record = prompt_of(example, settings) | {
            "data_source": kept.get("data_source") or kept.get("source_name") or kept["source"],
            "reward_model": {"style": "rule"} | given["reward_model"] | {"ground_truth": truth},
            "extra_info": {"index": line} | others | given["extra_info"],
        }
        return with_kept(record, kept)

    def other_files(self) -> dict[str, bytes]:
        return _dataset_file()

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        # verl insists on validation files, even if it never validates.
        unvalidated = [] if stored.validation else ["trainer.val_before_train=False", "trainer.test_freq=-1"]
        arguments = [
            f"data.train_files={_patterns(stored, TRAIN)}",
            f"data.val_files={_patterns(stored, stored.validation or TRAIN)}",
            *unvalidated,
            *([] if has_plain_prompts(stored) else _dataset_class(stored, "Prompts")),
            # Unless packline has bounded the prompts, verl must, or it would cut off the start of long ones.
            f"data.max_prompt_length={stored.length}"
            if stored.length
            else "data.filter_overlong_prompts=True",
            *(
                f"+data.apply_chat_template_kwargs.{key}={_hydra(each)}"
                for key, each in stored.variables.items()
            ),
        ]
        start = 'python -m verl.trainer.main_ppo actor_rollout_ref.model.path="$MODEL"'
        return [
            *unread_fields(stored, "verl"),
            "# REWARD is a .py file with compute_score(data_source, solution_str, ground_truth, extra_info).",
            *command(f'{start} reward.custom_reward_function.path="$REWARD"', arguments),
        ]
