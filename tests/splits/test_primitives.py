import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robust_vqa.data import primitives
from robust_vqa.data.primitives import linguistic_primitives, question_lemmas, visual_primitives
from robust_vqa.errors import InputError


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What are the dogs sitting on?", {"are": "be", "dogs": "dog", "sitting": "sit"}),
        ("Isn't the man's T-shirt red?", {"Is": "be", "n't": "not", "man": "man", "T-shirt": "t-shirt", "red": "red"}),
        ("Don\u2019t 2 CROSSES  fit?", {"Do": "do", "n\u2019t": "not", "CROSSES": "cross", "fit": "fit"}),
        ("Which building is on the left?", {"building": "building", "is": "be", "left": "left"}),
        ("Any pneumoperitoneum (3.5)?", {"pneumoperitoneum": "pneumoperitoneum"}),
        ("", {}),
    ],
)
def test_content_words_and_their_lemmas(question, expected):
    assert [(question[start:end], lemma) for lemma, start, end in linguistic_primitives(question)] == [
        *expected.items()
    ]


@given(st.text() | st.lists(st.sampled_from([*" \t\n.-'\u2019?", "n't", "is", "dogs", "s", "3", "İ"])).map("".join))
def test_offsets_are_ordered_and_the_fast_path_agrees(question):
    found = linguistic_primitives(question)
    edges = [edge for primitive in found for edge in primitive[1:]]
    assert edges == sorted(edges) and all(question[start:end].strip() for _, start, end in found)
    assert question_lemmas(question) == {primitive.lemma for primitive in found}


def test_visual_primitives_are_lower_case_and_distinct():
    assert visual_primitives({"name": "Left Lung ", "attributes": ["Dark", "", "dark"]}) == ["left lung", "dark"]
    assert visual_primitives({"name": "dog", "attributes": None}) == ["dog"]


def test_an_unknown_tagger_is_named():
    with pytest.raises(InputError, match=r"'spacy'.*lexicon, nltk"):
        linguistic_primitives("Is it red?", "spacy")


def test_missing_nltk_data_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("nltk.data.path", [])
    primitives._nltk.cache_clear()
    with pytest.raises(InputError, match=r"nltk\.downloader"):
        linguistic_primitives("Is it red?", "nltk")


def test_the_lexicon_agrees_with_nltk_on_gqa(real_data, monkeypatch):
    monkeypatch.setattr("nltk.data.path", [str(real_data / "nltk_data")])
    questions = [row["sent"] for row in json.loads((real_data / "gqa/testdev_lxmert.json").read_text())[::25]]
    ours, theirs = (
        {(index, lemma) for index, question in enumerate(questions) for lemma in question_lemmas(question, tagger)}
        for tagger in ("lexicon", "nltk")
    )
    assert len(ours & theirs) / len(ours) > 0.95 and len(ours & theirs) / len(theirs) > 0.93
