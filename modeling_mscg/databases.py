"""MSCG's two databases: for each primitive, a few training questions or images in which it occurs.

They hold contexts and not features, because the features move as the model learns.
"""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from datasets import Dataset

from modeling_mscg.primitives import linguistic_primitives, visual_primitives
from robust_vqa.data.pictures import open_picture
from robust_vqa.training.targets import iterate_columns


class WordContext(NamedTuple):
    primitive: str
    question: str
    start: int
    end: int


class RegionContext(NamedTuple):
    primitive: str
    image_id: str
    box: tuple[float, ...]  # left, top, right, bottom, as shares of the picture's width and height


Context = TypeVar("Context", WordContext, RegionContext)


def sample_per_primitive(contexts: Iterable[Context], size: int, seed: int) -> list[Context]:
    """A uniform sample of up to `size` contexts for each primitive, in one pass."""
    chance = random.Random(seed)
    samples: dict[str, list[Context]] = defaultdict(list)
    seen: dict[str, int] = defaultdict(int)
    for context in contexts:
        sample = samples[context.primitive]
        seen[context.primitive] += 1
        if len(sample) < size:
            sample.append(context)
        elif (place := int(chance.random() * seen[context.primitive])) < size:
            sample[place] = context
    return [context for sample in samples.values() for context in sample]


def word_database(questions: Dataset, size: int, tagger: str, seed: int) -> list[WordContext]:
    """Sample distinct questions for each content word, ordered by question, and by length to spare padding."""

    def contexts() -> Iterator[WordContext]:
        for question in questions.unique("question"):
            for word in {word.lemma: word for word in linguistic_primitives(question, tagger)}.values():
                yield WordContext(word.lemma, question, word.start, word.end)

    sample = sample_per_primitive(contexts(), size, seed)
    return sorted(sample, key=lambda context: (len(context.question), context.question))


def region_database(questions: Dataset, images: Dataset, size: int, seed: int) -> list[RegionContext]:
    """Sample images of `questions` for each visual label. The label's largest object stands for it in an image."""
    training_images = set(questions.unique("image_id"))
    frames: dict[str, tuple[int, int] | str] = {}

    def contexts() -> Iterator[RegionContext]:
        for image_id, path, width, height, objects in iterate_columns(
            images, "image_id", "path", "width", "height", "objects"
        ):
            if image_id in training_images and objects:
                frames[image_id] = (width, height) if width and height else path
                objects.sort(key=lambda item: (item["box"][2] - item["box"][0]) * (item["box"][3] - item["box"][1]))
                boxes = {label: item["box"] for item in objects for label in visual_primitives(item)}
                yield from (RegionContext(label, image_id, box) for label, box in boxes.items())

    database = []
    for context in sorted(sample_per_primitive(contexts(), size, seed), key=lambda context: context.image_id):
        frame = frames[context.image_id]
        if isinstance(frame, str):
            frame = frames[context.image_id] = open_picture(frame).size
        box = tuple(edge / side for edge, side in zip(context.box, frame * 2, strict=True))
        database.append(context._replace(box=box))
    return database
