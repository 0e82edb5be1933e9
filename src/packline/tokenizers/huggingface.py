"""A `tokenizer.json`, run by tokenizers 1.0 or by the older releases that transformers pins."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from packline.tokenizers.base import AddedToken, Ids, TokenizerFiles, piece_length

_FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}


def added_token(content: str, token_id: int, **flags: Any) -> dict[str, Any]:
    """An entry of `added_tokens` in a tokenizer.json."""
    return {"id": token_id, "content": content} | {name: flags.get(name, on) for name, on in _FLAGS.items()}


class JsonTokenizer:
    def __init__(self, spec: dict[str, Any]) -> None:
        import tokenizers  # here, so that reading a recipe doesn't load it

        # Saved truncation and padding would apply silently, and the template writes the start token.
        self._spec = spec = spec | {"truncation": None, "padding": None, "post_processor": None}
        if spec["model"].get("dropout"):  # it would make the ids random
            spec["model"] = spec["model"] | {"dropout": None}
        self._vocab = _vocab(spec["model"])
        tokens = spec.get("added_tokens") or []
        self.added = {t["content"]: AddedToken(t["id"], t["special"], t["rstrip"]) for t in tokens}
        self.unknown_id: int | None = self._vocab.get(
            spec["model"].get("unk_token"), spec["model"].get("unk_id")
        )
        self.named: dict[str, str] = {}
        self.vocab_size = 1 + max([*self._vocab.values(), *(t["id"] for t in tokens)])
        library = tokenizers.Tokenizer.from_str(msgspec.json.encode(spec).decode())
        self._compiled = hasattr(library, "compile")
        self._library = library.compile() if self._compiled else library

    @classmethod
    def from_files(cls, files: TokenizerFiles) -> "JsonTokenizer":
        """The file, plus the tokens that only the model's config lists, as transformers adds them."""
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
        return cls(spec | {"added_tokens": sorted(tokens.values(), key=lambda token: token["id"])})

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        if self._compiled:
            # As fast as `encode_batch`, and it leaves the other cores to the other workers.
            encode = self._library.encode
            return [np.from_dlpack(encode(text, add_special_tokens=False).ids_dlpack) for text in texts]
        encodings = self._library.encode_batch_fast(list(texts), add_special_tokens=False)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]

    def token_lengths(self) -> NDArray[np.int64]:
        model = self._spec["model"]
        steps = msgspec.json.encode([self._spec.get("normalizer"), self._spec.get("pre_tokenizer")])
        length = len if b'"ByteLevel"' in steps else piece_length
        prefix, suffix = model.get("continuing_subword_prefix") or "", model.get("end_of_word_suffix") or ""
        lengths = np.ones(self.vocab_size, np.int64)
        lengths[list(self._vocab.values())] = [
            length(token.removeprefix(prefix).removesuffix(suffix)) for token in self._vocab
        ]
        for text, token in self.added.items():
            lengths[token.id] = len(text.encode())
        if self.unknown_id is not None:
            lengths[self.unknown_id] = 1
        return lengths

    def renamed(self, aliases: Mapping[str, str]) -> "JsonTokenizer":
        def rename(token: str) -> str:
            return aliases.get(token, token)

        model = dict(self._spec["model"])
        if isinstance(model["vocab"], dict):
            model["vocab"] = {rename(token): token_id for token, token_id in model["vocab"].items()}
        else:
            model["vocab"] = [[rename(token), score] for token, score in model["vocab"]]
        if model.get("unk_token"):
            model["unk_token"] = rename(model["unk_token"])
        if "merges" in model:  # a merge must neither make a renamed token nor need one
            pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
            model["merges"] = [
                [left, right]
                for left, right in pairs
                if left not in aliases and right not in aliases and left + right not in aliases
            ]
        tokens = [token | {"content": rename(token["content"])} for token in self._spec["added_tokens"]]
        return JsonTokenizer(self._spec | {"model": model, "added_tokens": tokens})


def _vocab(model: dict[str, Any]) -> dict[str, int]:
    if isinstance(model["vocab"], dict):
        return model["vocab"]
    return {token: token_id for token_id, (token, _) in enumerate(model["vocab"])}  # Unigram
