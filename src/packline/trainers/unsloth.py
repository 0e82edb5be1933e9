"""The `unsloth` trainer. Unsloth may replace the collator, so it gets one sample to a row."""

from collections.abc import Sequence

from packline.trainers.base import RowSpec
from packline.trainers.one_sample import OneSample
from packline.trainers.training_code import StoredVersion, trainer_lines


class Unsloth(OneSample):
    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        return [
            "from trl import SFTConfig, SFTTrainer",
            "# Load `model` and `tokenizer` with Unsloth first. Don't add train_on_responses_only.",
            *trainer_lines(stored, "SFTTrainer", "SFTConfig", [f"max_length={spec.length}"]),
        ]
