"""Time reading and scoring generated predictions at one size and at ten times that.

python benchmarks/scoring.py --questions 100000
"""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
from datasets import Dataset

from robust_vqa.data.schema import VQAData
from robust_vqa.metrics import read_predictions, score_predictions, write_predictions

REFERENCES = {"exact_match": 1, "gqa": 1, "vqa": 10}


def generate(metric: str, size: int) -> tuple[VQAData, dict[str, str]]:
    """Draw long-tailed answers, so that the number of spellings grows with the size as it does in real data."""
    random = np.random.default_rng(0)

    def labels(prefix: str, numbers: np.ndarray) -> pa.Array:
        distinct, positions = np.unique(numbers.ravel(), return_inverse=True)
        return pa.array([f"{prefix}{number}" for number in distinct.tolist()]).take(positions)

    def near(truth: np.ndarray, agreement: float) -> np.ndarray:
        return np.where(random.random(truth.shape) < agreement, truth, random.zipf(1.4, truth.shape))

    width = REFERENCES[metric]
    truth = random.zipf(1.4, size)
    references = labels("the red-", near(np.repeat(truth, width), 0.85))
    columns = {
        "question_id": labels("", np.arange(size)),
        "answers": pa.ListArray.from_arrays(np.arange(0, size * width + 1, width, dtype=np.int32), references),
        "question_type": labels("type ", random.integers(65, size=size)),
    }
    groups = {"structural_type": 5, "semantic_type": 5, "global_group": 100} if metric == "gqa" else {"answer_type": 3}
    columns |= {name: labels(name, random.integers(count, size=size)) for name, count in groups.items()}
    answers = labels("the red-", near(truth, 0.7))
    predictions = dict(zip(columns["question_id"].to_pylist(), answers.to_pylist(), strict=True))
    questions = Dataset(pa.table(columns), fingerprint="generated")
    return VQAData("generated", {"test": questions}, Dataset.from_dict({}), metric), predictions


def measure(metric: str, size: int) -> dict[str, float]:
    data, predictions = generate(metric, size)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "predictions.json"
        write_predictions(path, data, "test", predictions)
        start = time.perf_counter()
        predictions = read_predictions(path)
        read = time.perf_counter()
    score_predictions(data, "test", predictions)
    return {
        "questions": size,
        "read_seconds": round(read - start, 3),
        "score_seconds": round(time.perf_counter() - read, 3),
        "peak_mb_with_generation": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=100_000, help="the smaller size")
    parser.add_argument("--metrics", nargs="+", choices=REFERENCES, default=list(REFERENCES))
    options = parser.parse_args()
    # A process for each run, so that none starts with the spellings of another in its cache.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for metric in options.metrics:
            small, large = (pool.submit(measure, metric, options.questions * times).result() for times in (1, 10))
            seconds = [run["read_seconds"] + run["score_seconds"] for run in (small, large)]
            result = {"metric": metric, "runs": [small, large], "growth": round(seconds[1] / seconds[0], 1)}
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
