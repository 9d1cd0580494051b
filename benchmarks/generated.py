"""Data of any size as a user would bring it: pictures, JSON Lines with ten answers a question, and boxes."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

NOUNS = "dog cat table chair car tree window plate horse lamp door boat bird shirt fence bottle".split()  # noqa: SIM905
ADJECTIVES = "red green blue small large wooden old wet".split()  # noqa: SIM905
STARTS = "What is", "Is there", "Where is", "How tall is", "Which side has"
QUESTIONS_PER_PICTURE = 10
ANSWERS = 4000


def write_data(folder: Path, questions: int, side: int, seed: int = 0) -> list[str]:
    """Write `questions` for training and a tenth as many for testing. Return the data flags."""
    random, graphs = np.random.default_rng(seed), {}
    (folder / "pictures").mkdir(parents=True)
    for split, size in {"train": questions, "test": questions // 10}.items():
        with (folder / f"{split}.jsonl").open("w") as file:
            for picture in range(size // QUESTIONS_PER_PICTURE):
                name = f"pictures/{split}-{picture}.jpg"
                Image.fromarray(random.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize((side, side)).save(
                    folder / name
                )
                words = random.integers(10_000, size=(QUESTIONS_PER_PICTURE, 5)).tolist()
                truths = random.zipf(1.3, (QUESTIONS_PER_PICTURE, 2)) % ANSWERS
                things = [{"name": NOUNS[a % 16], "attributes": [ADJECTIVES[b % 8]]} for a, b, *_ in words[:3]]
                graphs[name] = {
                    "width": 4,
                    "height": 4,
                    "objects": [thing | {"x": x, "y": x, "w": 2, "h": 2} for x, thing in enumerate(things)],
                }
                for number, ((a, b, c, d, e), (usual, other)) in enumerate(zip(words, truths.tolist(), strict=True)):
                    row = {
                        "id": f"{split}-{picture}-{number}",
                        "image": name,
                        "question": f"{STARTS[a % 5]} the {ADJECTIVES[b % 8]} {NOUNS[c % 16]} by {NOUNS[d % 16]} {e}?",
                        "answers": [f"thing {usual}"] * 7 + [f"thing {other}"] * 3,
                    }
                    file.write(json.dumps(row) + "\n")
    (folder / "objects.json").write_text(json.dumps(graphs))
    return [f"--data_dir={folder}"]
