"""Summarize some of a recipe's records, so that `packline init` can see what the recipe needs."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from packline.errors import Problem, Rejected
from packline.model.example import Kind
from packline.model.example_batch import Chats
from packline.model.reasons import TRUNCATED, TYPED_CONTROL, is_reject
from packline.model.samples import Samples
from packline.model.values.arrays import sums
from packline.packing.overflow import Limit, apply_limit, slots_needed
from packline.preview.sampler import Sampler, require_one_kind
from packline.recipe.settings import Recipe
from packline.runs.manifests import InputFile
from packline.stages.export.preflight import check_prompts
from packline.stages.tokenize.special_tokens import is_mostly_typed, mostly_typed, typed_tokens
from packline.tokenizers.models.model_config import ModelFacts

_SAMPLE_BYTES = 8 << 20
_MOST_TOKENS = 1 << 24  # long chats that are split at their turns give far more tokens than bytes
_MANY_REPLIES = 8


class Outcome(NamedTuple):
    """What a length limit makes of the surveyed records."""

    unfit: Counter[str]  # how many are rejected, by reason
    cut: int  # how many are kept only in part
    tokens: int  # how many tokens are kept


@dataclass
class Survey:
    model: ModelFacts
    held_out: list[InputFile]  # the files that are not trained on
    kinds: set[Kind] = field(default_factory=set)
    lengths: list[int] = field(default_factory=list)  # the row length that each tokenized record needs
    samples: list[Samples] = field(default_factory=list)  # in batches
    has_images: bool = False
    many_turns: int = 0  # how many records have many replies, as agent traces do
    rejected: Counter[str] = field(default_factory=Counter)  # how many records can't be tokenized, by reason
    firsts: dict[str, Problem] = field(default_factory=dict)  # the first rejected record for each reason
    unused: set[str] = field(default_factory=set)  # the fields that nothing uses

    def under(self, limit: Limit) -> Outcome:
        limited = [apply_limit(each, limit) for each in self.samples]
        reasons = Counter(each.reason for _, shortfalls in limited for each in shortfalls)
        cut = reasons.pop(TRUNCATED, 0)
        return Outcome(reasons, cut, sum(int(kept.sum()) for kept, _ in limited))


def survey(recipe: Recipe) -> Survey:
    """Look at the first source, which is the one that `packline init` was given."""
    sampler = Sampler(recipe, None)
    held_out = [file for file in sampler.sources.inputs if file.source == 0 and file.is_held_out]
    found = Survey(sampler.model, held_out)
    read, unprompted, typing, typed = 0, 0, [], []
    for trial in sampler.from_all_over(0, _SAMPLE_BYTES):
        found.unused.update(trial.unused)
        read += len(trial.examples)
        unprompted += int(Chats(trial.examples).are_unprompted().sum())
        found.kinds.update(map(Kind, trial.examples["kind"].to_pylist()))
        require_one_kind(found.kinds, trial.file)
        if len(trial.samples):
            found.samples.append(trial.samples)
            found.lengths += _lengths_needed(trial.samples, trial.limit)
        chats = Chats(trial.examples)
        found.has_images |= bool(chats.has("images").any())
        replies = sums(pc.equal(chats.roles, "assistant").to_numpy(zero_copy_only=False), chats.offsets)
        found.many_turns += int(np.count_nonzero(replies >= _MANY_REPLIES))
        errors = [(reject.line, reject.error) for reject in trial.rejects]
        for line, error in errors + [
            (note.line, Rejected(note.reason, note.message)) for note in trial.notes
        ]:
            if is_reject(error.reason) and not sampler.is_filter(error.reason):
                found.rejected[error.reason] += 1
                found.firsts.setdefault(
                    error.reason, error.at(trial.file.path, line if trial.has_lines else 0)
                )
        lines = [note.line * trial.has_lines for note in trial.notes if note.reason == TYPED_CONTROL]
        if lines and sampler.encoder:
            typing += [(trial.file.path, line) for line in lines]
            typed += typed_tokens(sampler.encoder, [trial.examples])
        if sum(len(each.ids) for each in found.samples) > _MOST_TOKENS:
            break
    if is_mostly_typed(recipe.sources[0], len(typing), len(found.lengths)):
        raise mostly_typed(
            len(typing),
            len(found.lengths),
            list(dict.fromkeys(typed)),
            *typing[0],
            are_chats=Kind.CHAT in found.kinds,
            of_images=sampler.encoder.image_tokens if sampler.encoder else (),
        )
    if unprompted == read:
        check_prompts(unprompted, read, sampler.sources.inputs[0].path)
    return found


def _lengths_needed(samples: Samples, limit: Limit) -> list[int]:
    of_items = slots_needed(samples, limit._replace(label_only=0))[1]
    first_items = samples.item_offsets.searchsorted(samples.record_offsets[:-1])
    return list(np.maximum.reduceat(of_items, first_items).tolist())
