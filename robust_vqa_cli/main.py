"""Dispatch to a command, importing only that one so that `--help` and `score` start without torch."""

import argparse
import atexit
import errno
import gc
import importlib
import logging
import sys

from robust_vqa.errors import InputError

COMMANDS = {
    "train": "train a model, then score it on the splits that the data has",
    "evaluate": "answer a split with a saved model, and score the answers",
    "ask": "ask a saved model questions about one picture",
    "score": "score any model's predictions",
    "caption": "write question-guided captions of the training pictures, for PDGH",
    "split": "build a compositional, changing-priors or out-of-distribution split",
    "compare": "train a baseline and methods alike, and report whether the methods helped",
    "app": "try saved models in a browser, or export that as a Space",
    "push": "upload a saved model to the Hub",
    "export": "write a fine-tuned vision-language model as a PEFT adapter or a merged model",
}


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="robust-vqa", description="Visual question answering under shift.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(argv[:1]).command

    # The libraries make a million lasting objects. Searching them for garbage would take a third of the start, and
    # a second at the end.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    logging.basicConfig(format="%(message)s")
    for package in ("robust_vqa", "robust_vqa_cli", "modeling_mscg", "modeling_pdgh"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        importlib.import_module(f"robust_vqa_cli.{command}").main(argv[1:])
    except InputError as error:
        parser.exit(2, f"robust-vqa {command}: error: {error}\n")
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        remedy = "Free some space in the output folder and under ROBUST_VQA_CACHE, then repeat the command."
        parser.exit(2, f"robust-vqa {command}: error: A file cannot be written: {error}. {remedy}\n")
