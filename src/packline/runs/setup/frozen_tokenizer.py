"""The tokenizer and template travel through the store, so workers need neither their files nor a network."""

import msgspec
import pyarrow as pa

from packline.chat.encoder import Encoder
from packline.chat.settings import Settings
from packline.errors import Damaged
from packline.runs.manifests import NO_TOKENIZER, FrozenTokenizer
from packline.runs.setup.tokenizer_check import EncoderFacts, TokenizerChoice, checked_encoder
from packline.storage.documents import digest
from packline.store.shards import Store
from packline.tokenizers import TokenizerFiles

LOGIC = 8

_loaded: dict[str, Encoder] = {}  # the last encoder that this process used, by its key


class _Bundle(msgspec.Struct):
    files: TokenizerFiles
    settings: Settings
    facts: EncoderFacts


def freeze_tokenizer(store: Store, choice: TokenizerChoice | None) -> FrozenTokenizer:
    """Check that the tokenizer and template work together, and store them."""
    if choice is None:
        return NO_TOKENIZER
    key = digest("tokenizer", LOGIC, choice.files, choice.settings)
    values = msgspec.structs.asdict(choice.settings)
    settings = {
        "the tokenizer": choice.files,
        "the chat template": [
            values.pop("template"),
            values.pop("tool_template"),
            values.pop("image_template"),
        ],
        "the image processor": values.pop("images"),
        **{f"tokenizer.{name}": token for name, token in values.pop("named").items()},
        **{f"chat.{name}": value for name, value in values.items()},
    }
    try:
        facts = read_bundle(store, key).facts
    except Damaged:
        encoder, facts = checked_encoder(choice)
        _keep(key, encoder)
        batch = pa.record_batch(
            {"msgpack": [msgspec.msgpack.encode(_Bundle(choice.files, choice.settings, facts))]}
        )
        with store.writer("tokenizer", key, batch.schema) as writer:
            writer.write(batch)
            writer.commit(records=1)
    facts.warn()
    return FrozenTokenizer(
        key,
        facts.pad_id,
        facts.stop_ids,
        facts.vocab_size,
        choice.lacks(facts),
        choice.model,
        {name: digest(value) for name, value in settings.items()},
        facts.pad_id if facts.end_id is None else facts.end_id,
        choice.settings.images,
        choice.why_no_images(facts),
    )


def load_encoder(store: Store, key: str) -> Encoder:
    if encoder := _loaded.get(key):
        return encoder
    bundle = read_bundle(store, key)
    return _keep(key, Encoder(bundle.files, bundle.settings))


def _keep(key: str, encoder: Encoder) -> Encoder:
    _loaded.clear()
    _loaded[key] = encoder
    return encoder


def read_bundle(store: Store, key: str) -> _Bundle:
    if (shard := store.find("tokenizer", key)) is None:
        raise Damaged(f"{store.path('tokenizer', key)} is gone or damaged")
    return msgspec.msgpack.decode(next(store.batches(shard))["msgpack"][0].as_py(), type=_Bundle)
