"""Build a compositional, changing-priors or out-of-distribution split from any dataset."""

import argparse
import json
import shlex
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from robust_vqa.data.arguments import DataArguments, add_data_arguments
from robust_vqa.errors import InputError

# Each builder's summary, and the splits that it draws from by default.
_BUILDERS = {
    "mscg": ("test questions that pair known primitives in new ways, as in GQA-MSCG", "every test split"),
    "cp": ("train and test with different answer priors, as in VQA-CP and SLAKE-LB", "train and test"),
    "ood": ("the common (head) and rare (tail) answers of skewed groups, as in GQA-OOD", "test"),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="robust-vqa split", description=__doc__)
    builders = parser.add_subparsers(dest="builder", required=True)
    for name, (summary, sources) in _BUILDERS.items():
        builder = builders.add_parser(name, help=summary, description=f"Build a split: {summary}.")
        add = builder.add_argument
        add("--output_dir", required=True, help="A new folder for the split's files.")
        add("--overwrite", action="store_true", help="Replace the split that is already in --output_dir.")
        add("--from", dest="sources", nargs="+", metavar="SPLIT", help=f"The splits to draw on (default: {sources}).")
        add("--seed", type=int, default=0, help="The seed of every draw (default: 0).")
        add("--json", action="store_true", help="Print the summary as one JSON object.")
        if name == "mscg":
            add("--primitives", default="lexicon", help="The tagger: lexicon (default), or nltk with its data.")
            add("--per_subset", type=int, default=5000, help="The most questions in each subset (default: 5000).")
        elif name == "cp":
            modes = ("groups", "inverted")
            add("--mode", choices=modes, default=modes[0], help="VQA-CP's recipe (groups, the default) or SLAKE-LB's.")
        else:
            add("--group_by", help="The column that groups questions (default: local_group, else question_type).")
            add("--all_groups", action="store_true", help="Keep every group, and not only the most skewed.")
        add_data_arguments(builder)
    return parser


def main(argv: list[str]) -> None:
    options = _parser().parse_args(argv)
    data_args = DataArguments.from_namespace(options)
    if options.builder == "mscg" and options.per_subset < 1:
        raise InputError(f"--per_subset is {options.per_subset}. Ask for at least one question.")

    # These take seconds to import, which --help and a mistyped flag should not pay.
    from robust_vqa.splits.writing import check_split_folder, write_split
    from robust_vqa_cli.split_building import build_split

    folder = Path(options.output_dir).expanduser().absolute()
    check_split_folder(folder, options.overwrite)
    built, images = build_split(options, data_args)
    summary = {
        "builder": options.builder,
        "seed": options.seed,
        "data": {flag: value for flag, value in asdict(data_args).items() if value},
        "questions": {split: len(table) for split, table in built.tables.items()},
        **built.report,
    }
    files = write_split(folder, built.tables, images, summary, options.overwrite)

    flags = [word for flag, path in files.items() for word in (f"--{flag}", str(path))]
    flags += ["--metric", summary["metric"]]
    if options.json:
        print(json.dumps({**summary, "data_flags": flags}))
        return
    _print_summary(summary)
    print(f"\nThe split and its full summary are in {folder}. To use it:")
    if "train_file" in files:
        print(f"  robust-vqa train {shlex.join(flags)} --output_dir RUN")
    print(f"  robust-vqa evaluate {shlex.join(flags)} --model RUN")


def _print_summary(summary: Mapping[str, Any]) -> None:
    lines = {key: value for key, value in summary.items() if key not in ("data", "question_types")}
    width = max(map(len, lines))
    for key, value in lines.items():
        if isinstance(value, dict):
            value = [f"{name} {count:,}" for name, count in value.items()]
        print(f"{key:<{width}}  {', '.join(value) if isinstance(value, list) else value}")
