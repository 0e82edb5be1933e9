"""A `tokenizer.json`. Its reference is tokenizers 1.0, or an older release that transformers pins."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from packline.model.values.strings import Texts
from packline.tokenizers.base import AddedToken, Encodings, Ids, TokenizerFiles, piece_bytes, tokenizer_error
from packline.tokenizers.fast import FastEncoder
from packline.tokenizers.fast.kinds import fast_model
from packline.tokenizers.spec import UNSPELLING, added_token, merges_of


class JsonTokenizer:
    def __init__(self, spec: dict[str, Any], fast: bool = True, original: FastEncoder | None = None) -> None:
        """With `fast`, the fast encoder is used if it can be. `original` is for `renamed`."""
        self.start_ids = _start_ids(spec.get("post_processor"))
        # Saved truncation and padding would apply silently. The post-processor is dropped too, because the
        # chat template already writes the start token.
        spec = spec | {"truncation": None, "padding": None, "post_processor": None}
        if spec["model"].get("dropout"):  # BPE dropout would make the ids random
            spec["model"] = spec["model"] | {"dropout": None}
        self._vocab = _vocab(spec["model"])
        tokens = spec.get("added_tokens") or []
        self.added = {t["content"]: AddedToken(t["id"], t["special"], t["rstrip"]) for t in tokens}
        self.unknown_id: int | None = self._vocab.get(
            spec["model"].get("unk_token"), spec["model"].get("unk_id")
        )
        self.named: dict[str, str] = {}
        steps = msgspec.json.encode([spec.get("normalizer"), spec.get("pre_tokenizer")])
        self._byte_level = b'"ByteLevel"' in steps or spec["model"].get("byte_level", False)
        self.vocab_size = 1 + max([*self._vocab.values(), *(t["id"] for t in tokens)])
        self._version = spec.get("version", "1.0")
        self._affixes = [
            spec["model"].get(key) or "" for key in ("continuing_subword_prefix", "end_of_word_suffix")
        ]
        self._json = msgspec.json.encode(
            spec
        )  # as Python objects, the merges would take ten times the memory
        self._may_be_fast = fast
        self.fast = FastEncoder(
            self.encode_by_reference,
            lambda: fast_model(msgspec.json.decode(self._json)) if fast else None,
            original,
        )

    @classmethod
    def from_files(cls, files: TokenizerFiles) -> "JsonTokenizer":
        """Build from a tokenizer.json, adding the tokens that only the config lists, as transformers does."""
        spec = msgspec.json.decode(files.model)
        tokens = {token["content"]: token for token in spec.get("added_tokens") or []}
        for token_id, token in files.added.items():
            tokens[token["content"]] = added_token(token_id=int(token_id), **token)
        for text in files.declared_specials:
            if text not in tokens:
                vocab = _vocab(spec["model"])
                next_id = 1 + max([*vocab.values(), *(token["id"] for token in tokens.values())])
                tokens[text] = added_token(text, vocab.get(text, next_id))
            tokens[text]["special"] = True
        return cls(
            spec | {"added_tokens": sorted(tokens.values(), key=lambda token: token["id"])}, files.fast
        )

    @cached_property
    def _library(self) -> Any:
        import tokenizers  # imported here, so that reading a recipe doesn't load the library

        can_compile = hasattr(tokenizers.Tokenizer, "compile")
        if self._version != "1.0" and not can_compile:
            raise tokenizer_error(
                f"tokenizers {tokenizers.__version__} can't read a tokenizer.json that 1.0 "
                "has saved. Install tokenizers 1.0 or later, or use the file that the model came with."
            )
        library = tokenizers.Tokenizer.from_str(self._json.decode())
        return library.compile() if can_compile else library

    def encode(self, texts: Texts) -> Encodings:
        return self.fast.encode(texts)

    def encode_by_reference(self, texts: Sequence[str]) -> list[Ids]:
        if not hasattr(self._library, "encode_batch_fast"):  # release 1.0
            # This loop is as fast as `encode_batch`, and leaves the other cores to the other workers.
            encode = self._library.encode
            return [np.from_dlpack(encode(text, add_special_tokens=False).ids_dlpack) for text in texts]
        encodings = self._library.encode_batch_fast(list(texts), add_special_tokens=False)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]

    def token_lengths(self) -> NDArray[np.int64]:
        lengths = np.ones(self.vocab_size, np.int64)
        texts = self._texts() if self._byte_level else map(piece_bytes, self._texts())
        lengths[list(self._vocab.values())] = list(map(len, texts))
        for text, token in self.added.items():
            lengths[token.id] = len(text.encode())
        if self.unknown_id is not None:
            lengths[self.unknown_id] = 1
        return lengths

    def text_length(self, text: str) -> None:
        return None

    def token_bytes(self) -> list[bytes]:
        table = [b""] * self.vocab_size
        for token_id, text in zip(self._vocab.values(), self._texts(), strict=True):
            table[token_id] = (
                text.translate(UNSPELLING).encode("latin-1", "replace")
                if self._byte_level
                else piece_bytes(text)
            )
        for text, token in self.added.items():
            table[token.id] = text.encode()
        return table

    def _texts(self) -> list[str]:
        """The vocabulary's tokens, without subword prefixes and suffixes such as `##` and `</w>`."""
        prefix, suffix = self._affixes
        return [token.removeprefix(prefix).removesuffix(suffix) for token in self._vocab]

    def renamed(self, aliases: Mapping[str, str]) -> "JsonTokenizer":
        def rename(token: str) -> str:
            return aliases.get(token, token)

        spec = msgspec.json.decode(self._json)
        model = spec["model"]
        if isinstance(model["vocab"], dict):
            model["vocab"] = {rename(token): token_id for token, token_id in model["vocab"].items()}
        else:
            model["vocab"] = [[rename(token), score] for token, score in model["vocab"]]
        if model.get("unk_token"):
            model["unk_token"] = rename(model["unk_token"])
        if "merges" in model:  # drop the merges that produce or use a renamed token
            model["merges"] = [
                [left, right]
                for left, right in merges_of(model)
                if left not in aliases and right not in aliases and left + right not in aliases
            ]
        tokens = [token | {"content": rename(token["content"])} for token in spec["added_tokens"]]
        return JsonTokenizer(spec | {"added_tokens": tokens}, self._may_be_fast, self.fast)


def _start_ids(processor: dict[str, Any] | None) -> list[int]:
    """The ids that a post-processor puts before a text, in the older format or in that of tokenizers 1.0."""
    if not processor:
        return []
    if "processors" in processor:
        return [token_id for each in reversed(processor["processors"]) for token_id in _start_ids(each)]
    if "cls" in processor:
        return [processor["cls"][1]]
    ids: list[int] = []
    for piece in processor.get("single", []):
        if "SpecialToken" in piece:
            piece = processor["special_tokens"][piece["SpecialToken"]["id"]]
        if "ids" not in piece:
            break
        ids += piece["ids"]
    return ids


def _vocab(model: dict[str, Any]) -> dict[str, int]:
    if isinstance(model["vocab"], dict):
        return model["vocab"]
    return {token: token_id for token_id, (token, _) in enumerate(model["vocab"])}  # Unigram
