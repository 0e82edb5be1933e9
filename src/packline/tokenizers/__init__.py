"""Turn text into token ids, through one interface for every kind of tokenizer file."""

from packline.tokenizers.base import AddedToken, Tokenizer, TokenizerFiles
from packline.tokenizers.huggingface import JsonTokenizer
from packline.tokenizers.sentencepiece import SentencePieceTokenizer
from packline.tokenizers.tiktoken_ranks import PRESETS, ranks_to_json

__all__ = ["PRESETS", "AddedToken", "Tokenizer", "TokenizerFiles", "build_tokenizer"]


def build_tokenizer(files: TokenizerFiles) -> Tokenizer:
    if files.kind == "sentencepiece":
        return SentencePieceTokenizer(files.model, files.declared_specials, files.prefix_once, files.fast)
    if files.kind == "ranks":
        return JsonTokenizer(ranks_to_json(files), files.fast)
    return JsonTokenizer.from_files(files)
