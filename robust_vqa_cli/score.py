"""Score any model's predictions on a benchmark or on your own data. Needs no model and no images."""

import argparse
from pathlib import Path

from robust_vqa.data import load_split
from robust_vqa.data.arguments import DataArguments, add_data_arguments
from robust_vqa.metrics import read_predictions, score_predictions
from robust_vqa_cli.output import print_scores


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="robust-vqa score", description=__doc__)
    parser.add_argument(
        "--predictions", type=Path, required=True, metavar="FILE", help="a VQA or GQA submission file, or JSON Lines"
    )
    parser.add_argument("--split", help="the split that was answered, such as test, testdev or val")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of a table")
    add_data_arguments(parser)
    options = parser.parse_args(argv)

    arguments = DataArguments.from_namespace(options)
    # A benchmark can take minutes to read, so a fault in the predictions is reported first.
    predictions = read_predictions(options.predictions)
    data = load_split(arguments, options.split, with_images=False, with_objects=False)
    (split,) = data.splits
    print_scores(score_predictions(data, split, predictions), options.json)
