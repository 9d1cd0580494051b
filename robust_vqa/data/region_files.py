"""Precomputed region features as they are published: bottom-up TSV, GQA's HDF5, or one npz file an image."""

import base64
from collections.abc import Container, Iterator
from pathlib import Path

import numpy as np

from robust_vqa.data.readers.json_files import load_json
from robust_vqa.data.region_arrays import join_regions, read_regions
from robust_vqa.errors import InputError

Regions = Iterator[tuple[str, np.ndarray]]

GQA_INDEX = "gqa_objects_info.json"
# Where a line's width and height stand, by its number of columns: bottom-up attention's layout, and LXMERT's.
TSV_SIZE_COLUMNS = {6: (1, 2), 10: (2, 1)}


def feature_files(source: Path) -> list[Path]:
    """The files that `source`, one of them or a folder, stands for."""
    if not source.exists():
        raise InputError(f"--region_features {source} does not exist.")
    if source.suffix == ".h5" or source.name == GQA_INDEX:
        files = sorted([*source.parent.glob(GQA_INDEX), *source.parent.glob("gqa_objects_*.h5")])
    else:
        files = [source] if source.is_file() else sorted(source.rglob("*"))
    # The official archives unpack to parts such as NAME.tsv.0.
    files = [path for path in files if not path.name.startswith(".") and path.is_file()]
    files = [path for path in files if path.name == GQA_INDEX or {".tsv", ".npz", ".h5"} & suffixes(path)]
    if all(path.suffix == ".h5" for path in files):
        raise InputError(
            f"--region_features {source} has no .tsv or .npz file, and no {GQA_INDEX}. Unpack it if it is an archive."
        )
    return files


def suffixes(path: Path) -> set[str]:
    return {suffix.lower() for suffix in path.suffixes[-2 if path.suffix[1:].isdigit() else -1 :]}


def read_tsv(path: Path, skip: Container[str]) -> Regions:
    def floats(cell: bytes, rows: int) -> np.ndarray:
        # Converters run under Python 3 wrote b'...' around the text.
        text = cell.strip().removeprefix(b"b'").removesuffix(b"'")
        return np.frombuffer(base64.b64decode(text, validate=True), "<f4").reshape(rows, -1)

    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            cells = line.rstrip().split(b"\t")
            if not line.strip() or cells[-1].lower() == b"features":
                continue
            try:
                if len(cells) not in TSV_SIZE_COLUMNS:
                    raise ValueError(f"it has {len(cells)} tab-separated columns, not bottom-up's 6 or LXMERT's 10")
                if (key := cells[0].decode("utf-8-sig").strip()) in skip:
                    continue
                count, size = int(cells[-3]), (float(cells[column]) for column in TSV_SIZE_COLUMNS[len(cells)])
                regions = join_regions(floats(cells[-1], count), floats(cells[-2], count), *size)
            except ValueError as error:
                raise InputError(f"{path}, line {number}, holds no usable regions: {error}.") from error
            yield key, regions


def read_gqa(index: Path, skip: Container[str]) -> Regions:
    import h5py

    place = str(index)
    try:
        parts: dict[int, list[tuple[int, str, dict]]] = {}
        for key, entry in load_json(index).items():
            if key not in skip and entry["objectsNum"]:
                parts.setdefault(entry["file"], []).append((entry["idx"], key, entry))
        for part, entries in sorted(parts.items()):
            path = index.with_name(f"gqa_objects_{part}.h5")
            if not path.exists():  # It matters only if the data asks for one of its images.
                continue
            place = str(path)
            with h5py.File(path, "r") as file:
                for row, key, entry in sorted(entries):
                    place = f"{path}, image {key},"
                    features, boxes = (file[name][row, : entry["objectsNum"]] for name in ("features", "bboxes"))
                    yield key, join_regions(features, boxes, entry["width"], entry["height"])
    except (AttributeError, LookupError, OSError, TypeError, ValueError) as error:
        raise InputError(f"{place} is not as GQA publishes its object features: {error!r}.") from error


def read_feature_files(source: Path, files: list[Path], skip: Container[str]) -> Regions:
    """Yield each image's name and regions, without decoding those in `skip`."""
    for path in files:
        if path.name == GQA_INDEX:
            yield from read_gqa(path, skip)
        elif ".tsv" in suffixes(path):
            yield from read_tsv(path, skip)
        elif ".npz" in suffixes(path):
            key = path.stem if path == source else path.relative_to(source).with_suffix("").as_posix()
            if key not in skip:
                yield key, read_regions(path)
