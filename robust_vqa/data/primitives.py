"""Primitives: the lemmas of a question's content words, and the labels of an image's objects."""

import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

from robust_vqa.data.lexicon import CONTENT_TAGS, word_tag, word_tags
from robust_vqa.errors import InputError

TAGGERS = ("lexicon", "nltk")

_BASE_FORM_TAGS = {"NN", "VB", "JJ", "RB"}
# The Treebank convention (is|n't, man|'s, t-shirt, 3.5) in one pattern, which also gives the offsets.
_TOKEN = re.compile(
    r"\w+(?:[-.]\w+)*(?!\w|(?<=n)['\u2019]t\b)|\w+?(?=n['\u2019]t\b)|n['\u2019]t\b|['\u2019](?:s|re|ve|ll|d|m)\b|\S",
    re.IGNORECASE,
)
# Spelled out because the taggers' data holds only some of them. "Left" is a side far more often than a departure.
_FIXED_LEMMAS = {"n't": "not", "'re": "be", "'m": "be", "'ve": "have", "left": "left"}
_WORDS_CACHED = 1 << 18


class Primitive(NamedTuple):
    """A content word: its lower-case lemma, and where it stands, as `question[start:end]`."""

    lemma: str
    start: int
    end: int


def linguistic_primitives(question: str, tagger: str = "lexicon") -> list[Primitive]:
    """Return the nouns, verbs, adjectives and adverbs of an English question, in order and with repeats.

    `lexicon` gives each word its commonest tag and needs no download. `nltk` is the paper's choice: it tags
    in context and lemmatises with WordNet.
    """
    tokens = list(_TOKEN.finditer(question))
    lemmas = _lemmas([token[0] for token in tokens], tagger)
    return [Primitive(lemma, *token.span()) for token, lemma in zip(tokens, lemmas, strict=True) if lemma]


def question_lemmas(question: str, tagger: str = "lexicon") -> set[str]:
    """Return the distinct lemmas of `linguistic_primitives`, faster for want of offsets."""
    if tagger == "lexicon":  # it uses no context, so tokenising can be cached too
        return set().union(*map(_chunk_lemmas, question.split()))
    return {primitive.lemma for primitive in linguistic_primitives(question, tagger)}


def visual_primitives(obj: Mapping[str, Any]) -> list[str]:
    """Return the name and then the attributes of one object of the images table, in lower case, each once."""
    labels = (label.strip().lower() for label in (obj["name"], *(obj.get("attributes") or ())) if label)
    return list(dict.fromkeys(filter(None, labels)))


def _lemmas(tokens: list[str], tagger: str) -> list[str]:
    """Return a lemma for each content word, and an empty string for every other token."""
    if tagger == "lexicon":
        return list(map(_lexicon_lemma, tokens))
    if tagger == "nltk":
        tag, lemmatise = _nltk()
        tagged = tag([token.replace("\u2019", "'") for token in tokens])
        return [_content_lemma(token, label, lemmatise) for token, label in tagged]
    raise InputError(f"There is no tagger called {tagger!r}. Choose one of: {', '.join(TAGGERS)}.")


def _content_lemma(token: str, tag: str, lemmatise: Callable[[str, str], str]) -> str:
    if tag[:2] not in CONTENT_TAGS or not any(map(str.isalpha, token)):
        return ""
    return _FIXED_LEMMAS.get(token.lower()) or lemmatise(token.lower(), tag)


@lru_cache(_WORDS_CACHED)
def _chunk_lemmas(chunk: str) -> frozenset[str]:
    return frozenset(primitive.lemma for primitive in linguistic_primitives(chunk))


@lru_cache(_WORDS_CACHED)
def _lexicon_lemma(token: str) -> str:
    word = token.lower().replace("\u2019", "'")
    return _content_lemma(word, word_tag(word), _simple_lemma)


def _simple_lemma(word: str, tag: str) -> str:
    import simplemma

    # simplemma ignores the tag, and would turn the noun "building" into "build".
    if tag in _BASE_FORM_TAGS:
        return word
    lemma, tags = simplemma.lemmatize(word, lang="en").lower(), word_tags()
    # It also leaves some participles alone ("sitting"), and has some archaic lemmas ("crosse", "playe").
    if tag == "VBG" and lemma == word:
        stem = word.removesuffix("ing")
        stems = (stem, f"{stem}e", stem[:-1] if stem[-1:] == stem[-2:-1] else stem)
        return next((verb for verb in stems if tags.get(verb) in ("VB", "VBP")), word)
    return lemma[:-1] if lemma != word and lemma not in tags and lemma.removesuffix("e") in tags else lemma


@cache
def _nltk() -> tuple[Callable[[list[str]], list[tuple[str, str]]], Callable[[str, str], str]]:
    from nltk.stem import WordNetLemmatizer
    from nltk.tag import PerceptronTagger

    @lru_cache(_WORDS_CACHED)
    def lemmatise(word: str, tag: str) -> str:
        return WordNetLemmatizer().lemmatize(word, CONTENT_TAGS[tag[:2]])

    try:
        lemmatise("dogs", "NNS")  # WordNet loads on first use
        return PerceptronTagger().tag, lemmatise
    except LookupError as error:
        raise InputError(
            "The nltk tagger needs NLTK's data, which was not found. Run "
            "`python -m nltk.downloader averaged_perceptron_tagger_eng wordnet`, or set NLTK_DATA to a folder "
            "that holds both, or use the lexicon tagger, which needs no download."
        ) from error
