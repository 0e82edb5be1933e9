"""The benchmarks' check of agreement explains the known differences, and no others."""

import importlib
from pathlib import Path

import pytest

# One letter for each token, in capitals if it is trained.
TOKENS = {
    "s": "<|im_start|>",
    "e": "<|im_end|>",
    "t": "<think>",
    "u": "</think>",
    "n": "\n",
    "g": "\n\n",
    "a": "a",
    "b": "b",
    "c": "ab",
}


@pytest.fixture
def agreement(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module("agreement")


def explain(agreement, peer, ours, theirs, length=99, **counts):
    """The explanations that were needed, or None if a sample is left over."""
    run = agreement.Run([text.encode() for text in TOKENS.values()], length, **counts)

    def samples(words):
        for word in words.split():
            yield "".join(run.spell(TOKENS[letter.lower()], trained=letter.isupper()) for letter in word)

    left = agreement.Unpaired(samples(ours), samples(theirs))
    explained = {reason for reason, count in agreement.explain(left, peer, run).items() if count}
    return None if left.ours or left.theirs else explained


@pytest.mark.parametrize(
    ("peer", "ours", "theirs", "run", "reason"),
    [
        ("packline", "aB aB bA", "bA aB aB", {}, "EQUAL"),
        ("trl", "sAEn", "sAEN", {}, "LINE_BREAK"),
        ("trl", "sAEnsTGUNNBEn", "sTGUNNAENsTGUNNBEN", {}, "THOUGHTS"),
        ("datatrove", "abe", "ce", {"typed_control": 1}, "TYPED"),
        ("sentencepiece", "aab", "aabba", {"length": 3}, "CUT"),
        ("trl", "sAEnsBEn", "sTGUGAENsTG", {"length": 11}, "CUT"),
        ("trl", "", "sAEN", {"rejected": 1}, "REJECTED"),
    ],
)
def test_a_known_difference_is_explained(agreement, peer, ours, theirs, run, reason):
    assert explain(agreement, peer, ours, theirs, **run) == {getattr(agreement, reason)}


@pytest.mark.parametrize(
    ("peer", "ours", "theirs", "run"),
    [
        pytest.param("trl", "sAEn", "sBEN", {}, id="another id"),
        pytest.param("trl", "saBEn", "sABEN", {}, id="another mask"),
        pytest.param("trl", "sAEn", "sAEN sAEN", {}, id="a lost copy"),
        pytest.param("trl", "sAEn sBEn", "sAEN", {"rejected": 1}, id="a sample too many"),
        pytest.param("trl", "sAEn", "sTGUNNAEN", {}, id="no think block in the last reply"),
        pytest.param("trl", "sabEn", "sCEN", {"typed_control": 1}, id="the same text with another mask"),
        pytest.param("datatrove", "abe", "ce", {}, id="other tokens with nothing typed"),
        pytest.param("sentencepiece", "abe", "ce", {"typed_control": 1}, id="other ids than the library's"),
        pytest.param("sentencepiece", "aa", "aabba", {"length": 3}, id="cut short of a row"),
        pytest.param("packline", "sAEn", "sAEN", {}, id="any difference between runs of packline"),
    ],
)
def test_any_other_difference_is_left_over(agreement, peer, ours, theirs, run):
    assert explain(agreement, peer, ours, theirs, **run) is None
