"""Encoders for the test templates, and what they make as readable text."""

from functools import cache

import numpy as np

from packline.chat.encoder import Encoder
from packline.chat.settings import Settings
from tests.chat.small_templates import TEMPLATES
from tests.support import as_chats, encode
from tests.tokenizers.samples import LAYOUTS, token_bytes


@cache
def encoder_for(template="plain", layout="byte_level", **settings):
    return Encoder(LAYOUTS[layout](), Settings(TEMPLATES.get(template, template), **settings))


@cache
def spellings(layout):
    return token_bytes(LAYOUTS[layout]())


def pictures(sample, template="plain", layout="byte_level", train_on="assistant", meant=(), **settings):
    """Each sample of a chat, record or document as text, with «» around what is trained. Or the reject."""
    encoded = encode(encoder_for(template, layout, **settings), [sample], train_on, meant)
    if encoded.rejected:
        return [encoded.rejected[0].reason]
    cuts = np.cumsum(encoded.lengths)[:-1]
    samples = zip(np.split(encoded.ids, cuts), np.split(encoded.trained, cuts), strict=True)
    return [drawn(ids, trained, spellings(layout)) for ids, trained in samples]


def picture(*arguments, **settings):
    (only,) = pictures(*arguments, **settings)
    return only


def drawn(ids, mask, spelling):
    text, inside = b"", False
    for token, trained in zip(ids, mask, strict=True):
        text += ("«" if trained > inside else "»" if trained < inside else "").encode()
        text += spelling[token]
        inside = trained
    return text.decode() + "»" * int(inside)


def filled_in(encoder, chats):
    """How many take the fast path."""
    chats = as_chats(chats)
    return sum(
        len(filled.positions) for filled in encoder._shapes(None).fill(chats, ~chats.has_details, "assistant")
    )
