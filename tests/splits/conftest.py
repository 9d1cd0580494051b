import json

import pyarrow as pa
import pytest

from robust_vqa.data.schema import QUESTION_FEATURES
from robust_vqa_cli.split import main


@pytest.fixture(scope="session")
def table_of():
    """Build a table of questions from some of its columns."""

    def build(prefix="q", **columns):
        size = len(next(iter(columns.values())))
        usual = {"image_id": ["0"] * size, "question": ["Why?"] * size, "answers": [["no"]] * size}
        columns = (
            {"question_id": [f"{prefix}{row}" for row in range(size)], "question_type": [""] * size} | usual | columns
        )
        return pa.table(columns, schema=QUESTION_FEATURES.arrow_schema)

    return build


@pytest.fixture
def split(tmp_path, capsys):
    """Run the command into `tmp_path / into`, and return its summary and the rows of each file."""

    def run(*flags, into="out"):
        capsys.readouterr()
        main([*map(str, flags), "--output_dir", str(tmp_path / into), "--json"])
        files = (tmp_path / into).glob("*.jsonl")
        rows = {file.stem: list(map(json.loads, file.read_text().splitlines())) for file in files}
        return json.loads(capsys.readouterr().out), rows

    return run
