"""GQA, in its official form (records keyed by question id) and in LXMERT's (a list)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from robust_vqa.data.arguments import DataArguments
from robust_vqa.data.readers.arrow import cached_table
from robust_vqa.data.readers.cells import as_list
from robust_vqa.data.readers.json_files import expecting, opening, stream_list, stream_object
from robust_vqa.data.readers.objects import read_scene_graphs
from robust_vqa.data.readers.source import Questions, Source, Split, first_present, further_name, image_folder

DOWNLOAD = "https://cs.stanford.edu/people/dorarad/gqa/download.html"
TIERS = {"train": "train", "validation": "val", "test": "testdev"}  # the benchmark's word for each of our splits


def _parts(path: Path) -> list[Path]:
    return sorted(path.glob("*.json")) if path.is_dir() else [path]


def stream_records(path: Path) -> Iterator[tuple[str, dict]]:
    """Yield the ids and records of a keyed GQA file, or of a folder of parts, without holding it in memory."""
    for part in _parts(Path(path)):
        yield from stream_object(part)


def question_row(question_id: str, record: dict) -> dict:
    """Map an official record onto the schema. Records of the unlabelled sets have only a question and an image."""
    types, groups, entailed = record.get("types") or {}, record.get("groups") or {}, record.get("entailed")
    return {
        "question_id": str(question_id),
        "image_id": str(record["imageId"]),
        "question": record["question"].strip(),
        "answers": as_list(record.get("answer")),
        "question_type": types.get("detailed"),
        "structural_type": types.get("structural"),
        "semantic_type": types.get("semantic"),
        "detailed_type": types.get("detailed"),
        "global_group": groups.get("global"),
        "local_group": groups.get("local"),
        "is_balanced": record.get("isBalanced"),
        "entailed": as_list(entailed, plural=True) if isinstance(entailed, str) else entailed,
    }


def _listed_row(record: dict) -> dict:
    if "sent" in record:
        official = {"imageId": record["img_id"], "question": record["sent"], "answer": record.get("label")}
        return question_row(record["question_id"], official)
    key = next((key for key in ("question_id", "id") if key in record), "questionId")
    return question_row(record[key], record)


def _rows(path: Path) -> Iterator[dict]:
    if opening(path).startswith("["):
        return map(_listed_row, stream_list(path))
    return (question_row(question_id, record) for question_id, record in stream_records(path))


def read_questions(path: Path) -> pa.Table:
    with expecting(path, "GQA's questions"):
        return pa.concat_tables([cached_table(part, "gqa", partial(_rows, part)) for part in _parts(path)])


@dataclass
class GQAFolder:
    """The files that GQA and the benchmarks built on it share."""

    args: DataArguments
    folder: Path

    def questions(self, table: pa.Table, origin: str, *tiers: str) -> Questions:
        """Attach GQA's pictures, and the scene graphs of the tiers that they come from."""
        images = image_folder(self.args, self.folder, "images")
        graphs = [self.find(f"{tier}_sceneGraphs.json") for tier in tiers]
        return Questions(table, origin, lambda key: f"{images}/{key}.jpg", lambda _: read_scene_graphs(*graphs))

    def find(self, *names: str) -> Path:
        """Look beside the other files, and in the folders that the published archives unpack into."""
        folders = ("", "questions/", "questions1.2/", "sceneGraphs/", "eval/")
        return first_present(self.folder, *(folder + name for name in names for folder in folders))

    def balanced_file(self, tier: str) -> Path:
        lxmert = (f"{tier}_lxmert.json", "valid.json" if tier == "val" else f"{tier}.json")
        return self.find(f"{tier}_balanced_questions.json", *lxmert)

    def all_file(self, tier: str) -> Path:
        return self.find(f"{tier}_all_questions.json", f"{tier}_all_questions")

    def metric_files(self, tier: str) -> dict[str, Path]:
        files = {"choices": self.find(f"{tier}_choices.json"), "all_questions": self.all_file(tier)}
        return {name: path for name, path in files.items() if path.is_file()}

    def split(self, path: Path, tier: str, words: list[str], on_request: bool = False) -> Split:
        def read() -> Questions:
            return self.questions(read_questions(path), str(path), tier)

        return Split(read, [path], words, on_request, self.metric_files(tier))

    def balanced(self, tier: str, on_request: bool = False) -> Split:
        return self.split(self.balanced_file(tier), tier, [tier, f"{tier}_balanced"], on_request)

    def further_splits(self) -> dict[str, Split]:
        """Return the sets that are read only by name: the unbalanced ones, and those that the server scores."""
        files = {f"{tier}_all": self.all_file(tier) for tier in (*TIERS.values(), "test", "challenge", "submission")}
        files |= {f"{tier}_balanced": self.balanced_file(tier) for tier in ("test", "challenge")}
        files |= {path.stem: path for path in sorted(self.folder.glob("*_lxmert.json"))}
        return {
            further_name(word): self.split(path, word.split("_")[0], [word], on_request=True)
            for word, path in files.items()
        }


def open_gqa(args: DataArguments, folder: Path) -> Source:
    gqa = GQAFolder(args, folder)
    splits = {name: gqa.balanced(tier) for name, tier in TIERS.items()}
    return Source("gqa", splits | gqa.further_splits(), "gqa", lambda _: DOWNLOAD)
