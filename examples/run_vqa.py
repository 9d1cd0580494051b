"""Train, score and save a model with Accelerate. The flags are those of `robust-vqa train`.

    accelerate launch examples/run_vqa.py --method pdgh --dataset slake --data_dir SLAKE --output_dir runs/pdgh
    accelerate launch examples/run_vqa.py examples/recipes/quickstart.yaml --output_dir runs/quickstart

To put a run together in Python instead, see docs/python.md.
"""

import sys

from robust_vqa_cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
