"""The manual's Python runs as printed."""

import functools
import re
from pathlib import Path

from accelerate.state import AcceleratorState
from datasets import Dataset
from tiny import picture

from robust_vqa import backbones

ROOT = Path(__file__).parents[2]


def test_the_python_page_runs(updn_options, tmp_path, monkeypatch, capsys):
    AcceleratorState._reset_state(reset_partial_state=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(backbones, "build_updn", functools.partial(backbones.build_updn, **updn_options))
    picture(0).save("dog.jpg")
    rows = [
        {"image": picture(seed), "question": "What color?", "answer": ["red", "blue"][seed % 2]} for seed in range(8)
    ]
    names = {"rows": Dataset.from_list(rows)}
    for snippet in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL):
        exec(snippet, names)
    assert {answer["answer"] for answer in names["answers"]} == {"red", "blue"}
    assert capsys.readouterr().out.splitlines()[-3] in ("red", "blue")


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
