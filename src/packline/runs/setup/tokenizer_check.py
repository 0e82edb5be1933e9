"""The tokenizer and template that a recipe chooses, and the check that they work together."""

import logging
from typing import NamedTuple

import msgspec

from packline.chat.encoder import Encoder
from packline.chat.settings import Settings
from packline.chat.templates.probes import PLAIN_CHAT
from packline.errors import RecipeError
from packline.model.example import Kind
from packline.model.example_batch import Chats, batch_of
from packline.tokenizers import TokenizerFiles
from packline.tokenizers.base import tokenizer_error
from packline.tokenizers.models.model_config import ModelFacts

log = logging.getLogger("packline")

_GIVE_A_TEMPLATE = "Set chat.template to chatml, to a Jinja file, or to none for raw prompts."
_GIVE_MISTRALS_TEMPLATE = (
    "Set chat.template to the model's Jinja file, or to none for raw prompts. If the model has no such file, "
    "mistral-common's `convert_tokenizer_to_chat_template` gives its text."
)


class EncoderFacts(msgspec.Struct):
    """What a run needs to know of an encoder, so that a rerun need not build one."""

    pad_id: int
    vocab_size: int
    end_id: int | None
    plain_tags: list[str]
    stop_ids: list[int]  # the tokens that can end a reply or a text
    takes_images: bool

    def warn(self) -> None:
        if self.plain_tags:
            log.warning(
                f"The tokenizer has no token for {' or '.join(self.plain_tags)}, so the template's tags are "
                "encoded as ordinary text. If the model has a template of its own, use that."
            )


class TokenizerChoice(NamedTuple):
    name: str
    files: TokenizerFiles
    settings: Settings
    has_template: bool  # also true if the recipe asks for the template `none`
    model: ModelFacts
    why_no_family: str  # why `settings.images` is None

    @property
    def is_tekken(self) -> bool:
        """Whether this is one of Mistral's tekken files, whose models were not trained on ChatML."""
        return self.files.kind == "ranks" and "[INST]" in self.files.declared_specials

    def why_no_images(self, facts: EncoderFacts) -> str:
        if (family := self.settings.images) and not facts.takes_images:
            tokens = ", ".join(dict.fromkeys(family.tokens))
            return f"{self.name} lacks some of the tokens {tokens}. Give the vision model's own tokenizer."
        return self.why_no_family

    def lacks(self, facts: EncoderFacts) -> dict[int, str]:
        """For each kind of example that can't be encoded, the reason."""
        no_end = f"the tokenizer {self.name} names no end token to put after this. Set tokenizer.eos_token."
        problems: dict[int, str] = {Kind.TEXT: no_end, Kind.SEGMENTS: no_end} if facts.end_id is None else {}
        for kind in (Kind.CHAT, Kind.PAIR, Kind.PROMPT):
            if not self.has_template:
                problems[kind] = (
                    f"this is a chat, and the tokenizer {self.name} comes with no chat template. "
                    + (_GIVE_MISTRALS_TEMPLATE if self.is_tekken else _GIVE_A_TEMPLATE)
                )
            elif self.settings.template == "none" and facts.end_id is None and kind != Kind.PROMPT:
                problems[kind] = no_end
        return problems


def checked_encoder(choice: TokenizerChoice) -> tuple[Encoder, EncoderFacts]:
    try:
        encoder = Encoder(choice.files, choice.settings)
        encoder.tokenizer.encode([""])  # loads the library, which checks the file
        probes = batch_of([PLAIN_CHAT] if encoder.templates else [])
        rejected = encoder.encode(Chats(probes), fill=False).rejected
    except RecipeError:
        raise
    except Exception as error:  # the libraries raise bare Exceptions for a bad file
        also = " or tokenizer.pattern" if choice.files.pattern and not choice.is_tekken else ""
        raise tokenizer_error(
            f"{choice.name} is not a whole tokenizer.json, SentencePiece model, tekken file or "
            f"tiktoken rank file ({error!s:.200}). Check the path{also}, or fetch the file again."
        ) from None
    if rejected:
        raise tokenizer_error(
            f"{choice.name} does not encode the chat template's tags as their own tokens. "
            'Use the template made for it, or set "normalized": false on those tokens in its files.'
        )
    stops = [encoder.controls.get(stop) for template in encoder.templates for stop in template.stops]
    pad_id = next((each for each in [encoder.named.pad_id, *stops] if each is not None), None)
    if pad_id is None:
        raise tokenizer_error(
            f"{choice.name} names no pad or end token. Give the model's folder, with its "
            "config, or set tokenizer.eos_token."
        )
    plain_tags = sorted({tag for template in encoder.templates for tag in template.plain_tags})
    tags = [tag for tag in plain_tags if tag not in choice.settings.stops]
    end_id = encoder.named.end_id
    stop_ids = sorted({each for each in [end_id, *stops] if each is not None})
    return encoder, EncoderFacts(
        pad_id, encoder.tokenizer.vocab_size, end_id, tags, stop_ids, bool(encoder.image_tokens)
    )
