"""Score a vision-language model before any training, with the prompt and the pixels that `train` would give it.

    python benchmarks/zero_shot.py --dataset slake --data_dir SLAKE

An untrained model often ends its answer with a full stop, so the score without one is given too.
Prints one JSON object.
"""

import argparse
import json

from timing import DEVICE

from robust_vqa.backbones import build_vlm
from robust_vqa.data import DataArguments, add_data_arguments, load_split
from robust_vqa.metrics import score_predictions
from robust_vqa.training import predict_split


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--split")
    add_data_arguments(parser)
    args = parser.parse_args()
    data = load_split(DataArguments.from_namespace(args), args.split, with_objects=False)
    (split,) = data.splits
    written = predict_split(*build_vlm(args.model, device=DEVICE), data, split)
    forms = {"accuracy": written, "without_full_stop": {key: text.removesuffix(".") for key, text in written.items()}}
    print(json.dumps({name: round(score_predictions(data, split, forms[name])["accuracy"], 2) for name in forms}))


if __name__ == "__main__":
    main()
