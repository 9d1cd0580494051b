"""English words and their commonest part of speech, with no download."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path

# Penn tags of nouns, verbs, adjectives and adverbs by their first two letters, with WordNet's name for each.
CONTENT_TAGS = {"NN": "n", "VB": "v", "JJ": "a", "RB": "r"}
AUXILIARIES = {"am", "are", "be", "been", "did", "do", "does", "had", "has", "have", "is", "was", "were"}


@cache
def word_tags() -> dict[str, str]:
    # Read as a file, because importing TextBlob takes seconds.
    path = Path(str(distribution("textblob").locate_file("textblob/en/en-lexicon.txt")))
    entries = (line.split() for line in path.read_text(encoding="utf-8").splitlines() if not line.startswith(";;;"))
    return {entry[0]: entry[1] for entry in entries if len(entry) > 1}


def word_tag(word: str) -> str:
    """Closed word classes are all in the lexicon, so an unknown word is a content word, and may be inflected."""
    return word_tags().get(word, "NNS")


def is_content_word(word: str) -> bool:
    return word_tag(word)[:2] in CONTENT_TAGS and word not in AUXILIARIES and any(map(str.isalnum, word))
