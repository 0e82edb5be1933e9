"""The tokenizer and template travel through the store, so workers need neither their files nor a network."""

import logging

import msgspec
import pyarrow as pa

from packline.chat.encoder import ChatEncoder
from packline.chat.template import Chat
from packline.errors import RecipeError
from packline.stages.manifests import FrozenTokenizer
from packline.store.files import digest
from packline.store.shards import Shard, Store
from packline.tokenizers import TokenizerFiles

LOGIC = 1

log = logging.getLogger("packline")

_loaded: dict[str, ChatEncoder] = {}  # the last one used in this process, by its key


class _Bundle(msgspec.Struct):
    files: TokenizerFiles
    template: str
    pad_id: int
    vocab_size: int
    plain_tags: list[str]


def freeze_tokenizer(store: Store, files: TokenizerFiles, template: str, name: str) -> FrozenTokenizer:
    """Check that the two work together, and store them."""
    files = msgspec.structs.replace(files, template=None)
    key = digest("tokenizer", LOGIC, files, template)
    shard = store.find("tokenizer", key)
    if shard is None:
        encoder = _keep(key, _checked_encoder(files, template, name))
        tokenizer, tags = encoder.tokenizer, encoder.template.plain_tags
        bundle = _Bundle(files, template, _pad_id(encoder, files, name), tokenizer.vocab_size, tags)
        batch = pa.record_batch({"msgpack": [msgspec.msgpack.encode(bundle)]})
        with store.writer("tokenizer", key, batch.schema) as writer:
            writer.write(batch)
            shard = writer.commit(records=1)
    bundle = _read(store, shard)
    if bundle.plain_tags:
        log.warning(
            f"The tokenizer has no token for {' or '.join(bundle.plain_tags)}, so the template's tags are "
            "encoded as ordinary text. If the model has a template of its own, use that."
        )
    return FrozenTokenizer(shard, bundle.pad_id, bundle.vocab_size)


def load_encoder(store: Store, shard: Shard) -> ChatEncoder:
    if encoder := _loaded.get(shard.key):
        return encoder
    bundle = _read(store, shard)
    return _keep(shard.key, ChatEncoder(bundle.files, bundle.template))


def _keep(key: str, encoder: ChatEncoder) -> ChatEncoder:
    _loaded.clear()
    _loaded[key] = encoder
    return encoder


def _read(store: Store, shard: Shard) -> _Bundle:
    return msgspec.msgpack.decode(next(store.batches(shard))["msgpack"][0].as_py(), type=_Bundle)


def _checked_encoder(files: TokenizerFiles, template: str, name: str) -> ChatEncoder:
    try:
        encoder = ChatEncoder(files, template)
        probe = encoder.encode([Chat(("user", "assistant"), ["Question", "Answer"])], fill=False)
    except RecipeError:
        raise
    except Exception as error:  # the libraries raise bare Exceptions for a bad file
        raise RecipeError(
            f"tokenizer.path: {name} is not a whole tokenizer.json, SentencePiece model or tiktoken rank "
            f"file ({error!s:.200}). Check the path, or fetch the file again."
        ) from None
    if probe.rejected:
        raise RecipeError(
            f"tokenizer.path: {name} does not encode the chat template's tags as their own tokens. Use the "
            'template made for it, or set "normalized": false on those tokens in its files.'
        )
    return encoder


def _pad_id(encoder: ChatEncoder, files: TokenizerFiles, name: str) -> int:
    """The pad id, else the end id."""
    added, named = encoder.tokenizer.added, encoder.tokenizer.named | files.named
    for text in [named.get("pad_token"), named.get("eos_token"), *encoder.template.stops]:
        if text in added:
            return added[text].id
    raise RecipeError(
        f"tokenizer.path: {name} names no pad or end token. Give the model's folder, with its config."
    )
