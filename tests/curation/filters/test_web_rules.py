import random

import pytest

from packline.curation.filters.web.fineweb import FineWeb
from packline.curation.filters.web.gopher import Gopher, quality_fault, repetition_fault
from packline.curation.filters.web.words import words_of
from packline.model.example import Example
from tests.curation.filters.judging import objection, objections
from tests.curation.filters.web_documents import document

# The verdicts of datatrove 0.10.1 on these documents: k where it keeps one.
DOCUMENTS = [document(seed) for seed in range(80)]
QUALITY = "k-k--k-kkkk--kk-kkkkkkkkkk-------kk-k-kkk-k-kk-k--k-----k-k-kkkkk-----kk-kkkkkkk"
REPETITION = "kk--k-k-kkkkk-k-kkk-kkkkkkkk-kk--kk-k-kk-k----k---k--kkkk--kkk-kk-kkkk-kkkkk-kkk"
FINEWEB = "k--k------kk----kkk-kkk-k-k---------k-kkkk-k--kkk-kk--kk-k--kk--k--kk-kk-kk-k-k-"


def verdicts(faults):
    return "".join("-" if fault else "k" for fault in faults)


def test_each_half_of_gopher_agrees_with_datatrove():
    assert verdicts(quality_fault(text, words_of(text)) for text in DOCUMENTS) == QUALITY
    assert verdicts(repetition_fault(text, words_of(text)) for text in DOCUMENTS) == REPETITION


def test_the_filters_agree_with_datatrove():
    both = verdicts("-" in halves for halves in zip(QUALITY, REPETITION, strict=True))
    for chosen, expected in ((Gopher(), both), (FineWeb(), FINEWEB)):
        found = objections(chosen, list(map(Example.of_text, DOCUMENTS)))

        assert verdicts(map(found.get, range(len(DOCUMENTS)))) == expected


@pytest.mark.parametrize(
    ("chosen", "text", "sentence"),
    [
        (Gopher(), "", "The text's word count is 0, outside 50 to 100,000."),
        (Gopher(), "to of " * 25, "The mean word has 2.00 characters, outside 3 to 10."),
        (Gopher(), "the and " * 25, "One phrase of 2 words is 87.5% of the text, more than 20%."),
        (FineWeb(), " \n", "The text is empty."),
        (FineWeb(), "Home\nAbout", "0.0% of the lines end a sentence, less than 12%."),
        (FineWeb(), "Yes.\nNo.", "100.0% of the lines have at most 30 characters, more than 67%."),
    ],
)
def test_an_objection_gives_the_figure_and_the_limit(chosen, text, sentence):
    assert objection(chosen, Example.of_text(text)) == sentence


@pytest.mark.parametrize(
    ("text", "as_spacy_splits_it"),
    [
        ("Don't pay $5.50 (or 3-4kg)!", "Do n't pay $ 5.50 ( or 3 - 4 kg ) !"),
        (
            "Mr. O'Neil's well-known U.S. firm, e.g. at 5pm...",
            "Mr. O'Neil 's well - known U.S. firm , e.g. at 5 pm ...",
        ),
        ("“I cannot,” she said—or didn’t.", "“ I can not , ” she said — or did n’t ."),
        (
            "See https://example.com/a-b?c=d, or a.b@example.com.",
            "See https://example.com/a-b?c=d , or a.b@example.com .",
        ),
        ("48/2 = <<48/2=24>>24 x=y 50% 🙂ok", "48/2 = < < 48/2=24>>24 x = y 50 % 🙂 ok"),
        (
            "**Note**: f(x_1), a,b end.Next 你好，世界。",
            "* * Note * * : f(x_1 ) , a , b end . Next 你好，世界 。",
        ),
    ],
)
def test_words_are_split_as_spacy_splits_them(text, as_spacy_splits_it):
    assert words_of(text) == as_spacy_splits_it.split()


def test_splitting_loses_nothing_and_makes_no_empty_word():
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices([*"aB3 .,-'(s)$+…🙂\n", "..", "n't", "km"], k=rng.randrange(12)))
        words = words_of(text)

        assert all(words)
        assert "".join(words) == "".join(text.split())
