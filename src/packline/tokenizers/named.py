"""Work out which tokens are the start (BOS), end (EOS) and padding tokens."""

from collections.abc import Mapping

from packline.errors import RecipeError
from packline.tokenizers.base import Tokenizer, TokenizerFiles

# The usual spellings, for when no config names these tokens, as with a bare tokenizer.json, GPT-2's folder or
# a rank file.
_USUAL = {
    "bos_token": ["<|begin_of_text|>", "<s>", "<bos>", "<|startoftext|>"],
    "eos_token": ["<|end_of_text|>", "<|endoftext|>", "</s>", "<eos>"],
}


class NamedTokens:
    def __init__(self, tokenizer: Tokenizer, files: TokenizerFiles, chosen: Mapping[str, str]) -> None:
        """`chosen` holds the tokens that the recipe names. They override what the files say."""
        added = tokenizer.added
        for name, text in chosen.items():
            if text not in added:
                some = " ".join(list(added)[:8]) or "none"
                raise RecipeError(
                    f"tokenizer.{name}: {text!r:.80} is not a special or added token of this tokenizer. "
                    f"Its first are: {some}"
                )
        known = tokenizer.named | files.named or {
            name: text for name, texts in _USUAL.items() for text in reversed(texts) if text in added
        }
        self.texts = known | dict(chosen)  # each token's text, under the name that chat templates use
        self._ids = {name: added[text].id for name, text in self.texts.items() if text in added}
        self.end_id = self._ids.get("eos_token")
        self.pad_id = self._ids.get("pad_token", self.end_id)
        if files.start is not None and "bos_token" not in chosen:
            self.start_ids = [added[text].id for text in files.start]
        elif "bos_token" in self._ids and ("bos_token" in chosen or files.kind == "ranks"):
            self.start_ids = [self._ids["bos_token"]]
        else:
            self.start_ids = tokenizer.start_ids
