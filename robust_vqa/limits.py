"""The largest input that is read. Past these comes a refusal, and no attempt."""

from robust_vqa.errors import InputError

MAX_PIXELS = 178_956_970  # where Pillow refuses too
MAX_TEXT_CHARACTERS = 10_000
MAX_JSON_DEPTH = 100


def too_long(what: str, characters: int) -> str:
    return f"{what} has {characters:,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}. Shorten it."


def require_short(questions: list[str]) -> list[str]:
    for number, question in enumerate(questions, 1):
        if len(question) > MAX_TEXT_CHARACTERS:
            raise InputError(too_long(f"Question {number} ({question[:30]!r}...)", len(question)))
    return questions
