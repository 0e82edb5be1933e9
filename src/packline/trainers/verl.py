"""The `verl` trainer: tokenized samples for its SFT trainer, and untokenized prompts for RL."""

import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from packline.model.example import Example, Task
from packline.model.keys import Record
from packline.model.splits import TRAIN
from packline.trainers.base import RowSpec, Trainer
from packline.trainers.one_sample import OneSample
from packline.trainers.records import RecordSettings, RecordTrainer, prompt_of, unread_fields, with_kept
from packline.trainers.training_code import StoredVersion, command

_DATASET = "verl_dataset.py"
_OWN_COLUMNS = ("data_source", "reward_model", "extra_info")


def _files(stored: StoredVersion, split: str) -> str:
    return json.dumps(stored.paths(split), ensure_ascii=False, separators=(",", ":"))


class Verl(OneSample):
    """verl has no path for token ids, so the version brings a dataset class that verl loads."""

    formats = ("parquet",)
    language = "sh"

    def for_task(self, task: Task) -> Trainer | None:
        return {"sft": self, "rl": VerlPrompts()}.get(task)

    def other_files(self) -> dict[str, bytes]:
        return {_DATASET: files(__package__).joinpath(f"{_DATASET}.txt").read_bytes()}

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        arguments = [
            f"data.train_files={_files(stored, TRAIN)}",
            *([f"data.val_files={_files(stored, stored.validation)}"] if stored.validation else []),
            f"data.custom_cls.path={json.dumps(f'{stored.folder}/{_DATASET}', ensure_ascii=False)}",
            "data.custom_cls.name=Samples",
            "data.pad_mode=no_padding",
            f"data.max_token_len_per_gpu={spec.length}",
        ]
        return command('torchrun --standalone -m verl.trainer.sft_trainer model.path="$MODEL"', arguments)


class VerlPrompts(RecordTrainer):
    """Other fields are repeated in `extra_info`, since a reward function gets no other column."""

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

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        # verl insists on validation files, even if it never validates.
        unvalidated = [] if stored.validation else ["trainer.val_before_train=False", "trainer.test_freq=-1"]
        arguments = [
            f"data.train_files={_files(stored, TRAIN)}",
            f"data.val_files={_files(stored, stored.validation or TRAIN)}",
            *unvalidated,
            *([f"data.max_prompt_length={stored.length}"] if stored.length else []),
            *(
                f"+data.apply_chat_template_kwargs.{key}={json.dumps(each)}"
                for key, each in stored.variables.items()
            ),
        ]
        start = 'python -m verl.trainer.main_ppo actor_rollout_ref.model.path="$MODEL"'
        return [*unread_fields(stored, "verl"), *command(start, arguments)]
