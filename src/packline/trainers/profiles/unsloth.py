"""The `unsloth` trainer. Unsloth may replace the collator, so it gets one sample to a row."""

from collections.abc import Sequence

from packline.trainers.base import RowSpec
from packline.trainers.one_sample import OneSample
from packline.trainers.training_code import StoredVersion, trainer_lines


class Unsloth(OneSample):
    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        # Unsloth joins a batch's samples into one row, unless it is told not to.
        settings = [f"max_length={spec.length}", *([] if spec.may_pack else ["padding_free=False"])]
        return [
            "import unsloth  # before TRL, whose classes it replaces",
            "from trl import SFTConfig, SFTTrainer",
            "# Load `model` and `tokenizer` with Unsloth first. Don't add train_on_responses_only.",
            f"assert model.max_seq_length >= {spec.length}, 'Raise max_seq_length, or Unsloth cuts samples'",
            *trainer_lines(stored, "SFTTrainer", "SFTConfig", settings),
        ]
