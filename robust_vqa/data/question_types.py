"""Question types for data that annotates none."""

import re

_WORD = re.compile(r"[^\W\d_\u2e80-\uffff]+")  # scripts written without spaces have no opening word
_AUXILIARY = re.compile(r"(is|are|was|were|do|does|did|has|have|had|can|could|will|would|should|may|might|must)n?")
_NEEDS_NEXT_WORD = {"what", "which", "how"}
_ASKING = _NEEDS_NEXT_WORD | {"who", "whose", "where", "when", "why"}


def derive_question_type(question: str) -> str:
    """Name a question's type by its opening words: "is", "does", "where", "what color", "how many".

    A yes/no question is typed by its first word alone, so that those types stay large. A question that opens with
    something else ("On which side ...") is typed from its first asking word, or failing that from its first word.
    """
    words = _WORD.findall(question.lower().replace("'s ", " is "))
    if not words:
        return "other"
    if auxiliary := _AUXILIARY.fullmatch(words[0]):  # the final n is what remains of "isn't"
        return auxiliary[1]
    start = next((index for index, word in enumerate(words) if word in _ASKING), 0)
    return " ".join(words[start : start + (2 if words[start] in _NEEDS_NEXT_WORD else 1)])
