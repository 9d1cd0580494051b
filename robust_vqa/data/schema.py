"""The one schema that every reader yields, so that nothing downstream knows which benchmark it has."""

from dataclasses import dataclass

from datasets import Dataset, Features, List, Value

# A split may hold more columns: `caption`, and whatever its metric needs.
QUESTION_FEATURES = Features(
    {
        "question_id": Value("string"),
        "image_id": Value("string"),
        "question": Value("string"),
        "answers": List(Value("string")),  # empty in an unlabelled test set
        "question_type": Value("string"),
    }
)

IMAGE_FEATURES = Features(
    {
        "image_id": Value("string"),
        "path": Value("string"),
        # The frame that the boxes are measured in; 0 means the picture's own size.
        "width": Value("int32"),
        "height": Value("int32"),
        "objects": List(
            {
                "name": Value("string"),
                "attributes": List(Value("string")),
                "box": List(Value("float32")),  # left, top, right, bottom
            }
        ),
    }
)


@dataclass
class VQAData:
    """Tables of questions by split, and one table of the images that they ask about.

    Splits are named `train`, `validation`, `test`, and `test_<name>` for further test sets.
    """

    name: str
    splits: dict[str, Dataset]
    images: Dataset
    metric: str = "exact_match"
