"""Summarize some of a recipe's records, so that `packline init` can see what the recipe needs."""

from collections import Counter
from dataclasses import dataclass, field

from packline.errors import Problem, Rejected
from packline.model.example import Kind
from packline.model.example_batch import Chats
from packline.model.reasons import TYPED_CONTROL, is_reject
from packline.packing.overflow import slots_needed
from packline.preview.sampler import Sampler, require_one_kind
from packline.recipe.settings import Recipe
from packline.runs.manifests import InputFile
from packline.stages.export.preflight import check_prompts
from packline.stages.tokenize.special_tokens import is_mostly_typed, mostly_typed, typed_tokens
from packline.tokenizers.model_config import ModelFacts

_SAMPLE_BYTES = 8 << 20


@dataclass
class Survey:
    model: ModelFacts
    held_out: list[InputFile]  # the files that are not trained on
    kinds: set[Kind] = field(default_factory=set)
    lengths: list[int] = field(default_factory=list)  # the token count of each tokenized record
    unfit: Counter[str] = field(default_factory=Counter)  # how many records pack would reject, by reason
    rejected: Counter[str] = field(default_factory=Counter)  # how many records can't be tokenized, by reason
    firsts: dict[str, Problem] = field(default_factory=dict)  # the first rejected record for each reason
    unused: set[str] = field(default_factory=set)  # the fields that nothing uses


def survey(recipe: Recipe) -> Survey:
    """Look at the first source, which is the one that `packline init` was given."""
    sampler = Sampler(recipe, None)
    held_out = [file for file in sampler.sources.inputs if file.source == 0 and file.is_held_out]
    found = Survey(sampler.choice.model, held_out)
    read, unprompted, typing, typed = 0, 0, [], []
    for trial in sampler.from_all_over(0, _SAMPLE_BYTES):
        found.unused.update(trial.unused)
        read += len(trial.examples)
        unprompted += int(Chats(trial.examples).are_unprompted().sum())
        found.kinds.update(map(Kind, trial.examples["kind"].to_pylist()))
        require_one_kind(found.kinds, trial.file)
        found.lengths += slots_needed(trial.samples, trial.limit._replace(label_only=0))[1].tolist()
        found.unfit.update(each.reason for each in trial.shortfalls if is_reject(each.reason))
        errors = [(reject.line, reject.error) for reject in trial.rejects]
        for line, error in errors + [
            (note.line, Rejected(note.reason, note.message)) for note in trial.notes
        ]:
            if is_reject(error.reason):
                found.rejected[error.reason] += 1
                found.firsts.setdefault(
                    error.reason, error.at(trial.file.path, line if trial.has_lines else 0)
                )
        if lines := [note.line * trial.has_lines for note in trial.notes if note.reason == TYPED_CONTROL]:
            typing += [(trial.file.path, line) for line in lines]
            typed += typed_tokens(sampler.encoder, [trial.examples])
    if is_mostly_typed(recipe.sources[0], len(typing), len(found.lengths)):
        raise mostly_typed(
            len(typing),
            len(found.lengths),
            list(dict.fromkeys(typed)),
            *typing[0],
            are_chats=Kind.CHAT in found.kinds,
        )
    if unprompted == read:
        check_prompts(unprompted, read, sampler.sources.inputs[0].path)
    return found
