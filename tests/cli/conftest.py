import json

import pytest
from accelerate.state import AcceleratorState
from PIL import Image

from robust_vqa.training import VQATrainer
from robust_vqa_cli.main import main

COLOURS = ["red", "green", "blue"]


@pytest.fixture
def colour_data(tmp_path):
    """Flags for a user's files of plainly coloured pictures, which cannot be answered without looking."""
    flags, objects = [], {}
    for split, numbers in {"train": range(15), "validation": range(15, 18), "test": range(18, 24)}.items():
        rows = []
        for number in numbers:
            name, colour = f"{number}.png", COLOURS[number % 3]
            picture = Image.new("RGB", (40, 30), colour)
            picture.putpixel((number, 0), (0, 0, 0))
            picture.save(tmp_path / name)
            wall = {"name": "wall", "attributes": [colour], "x": 0, "y": 0, "w": 40, "h": 30}
            objects[name] = {"width": 40, "height": 30, "objects": {"1": wall}}
            asked = {"What color?": colour, "Is it red?": "yes" if colour == "red" else "no"}
            rows += [
                {"id": f"{number}-{index}", "image": name, "question": question, "answer": answer}
                for index, (question, answer) in enumerate(asked.items())
            ]
        (tmp_path / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        flags.append(f"--{split}_file={tmp_path / split}.jsonl")
    (tmp_path / "objects.json").write_text(json.dumps(objects))
    return [*flags, f"--objects_file={tmp_path / 'objects.json'}"]


@pytest.fixture
def run(capsys):
    def command(*argv):
        AcceleratorState._reset_state(reset_partial_state=True)
        capsys.readouterr()
        main(list(map(str, argv)))
        return capsys.readouterr().out

    return command


@pytest.fixture
def refused(run, capsys, monkeypatch):
    """Run a command that must stop before training, and return its message."""

    def command(*argv):
        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="2"):
            patch.setattr(VQATrainer, "train", lambda *args, **kwargs: pytest.fail("Training began."))
            run(*argv)
        return capsys.readouterr().err.splitlines()[-1]

    return command
