"""Score a saved model with the right pictures, and with each picture swapped for another of the split.

    python benchmarks/shuffled_images.py --model runs/cfr --dataset slake --data_dir SLAKE

A model that looks at the picture loses much of its accuracy. Prints one JSON object.
"""

import argparse
import json
import random
from dataclasses import replace

from robust_vqa.data import DataArguments, add_data_arguments, load_split
from robust_vqa.metrics import score_predictions
from robust_vqa.training import predict_split
from robust_vqa_cli.saved_model import load_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--split")
    add_data_arguments(parser)
    args = parser.parse_args()
    data = load_split(DataArguments.from_namespace(args), args.split, with_objects=False)
    ((split, questions),) = data.splits.items()
    model, processor = load_model(args.model)

    images = questions.unique("image_id")
    random.Random(0).shuffle(images)
    others = dict(zip(images, images[1:] + images[:1], strict=True))
    swapped = questions.remove_columns("image_id").add_column(
        "image_id", [others[key] for key in questions["image_id"]]
    )
    results = {
        name: round(score_predictions(data, split, predict_split(model, processor, shown, split))["accuracy"], 2)
        for name, shown in {"accuracy": data, "shuffled": replace(data, splits={split: swapped})}.items()
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
