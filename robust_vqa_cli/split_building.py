"""From the flags of `robust-vqa split` to tables: load the data, pool the chosen splits and run a builder."""

import argparse
import logging
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from robust_vqa.data.arguments import DataArguments
from robust_vqa.data.loading import load_data, load_split
from robust_vqa.data.primitives import question_lemmas
from robust_vqa.errors import InputError
from robust_vqa.splits.compositional import compositional_split
from robust_vqa.splits.pool import BuiltSplit, as_table, pool_questions, without_pooled
from robust_vqa.splits.priors import as_slake_lb, changing_priors_split, main_answers, out_of_distribution_split

logger = logging.getLogger(__name__)

# These benchmarks add only their own subsets to a scoring rule, and a new split has other subsets.
_PLAIN_METRICS = {"gqa-ood": "gqa", "gqa-mscg": "gqa", "vqa-ce": "vqa"}


def build_split(options: argparse.Namespace, args: DataArguments) -> tuple[BuiltSplit, pa.Table]:
    """Return the new train, validation and test tables, as far as the data has them, and the table of images."""
    if options.builder == "mscg":
        question_lemmas("", options.primitives)  # a tagger that cannot run should fail before the data is read
    tables, images, metric, sources = _load(options, args)
    if options.builder == "mscg" and "train" not in tables:
        raise InputError(
            "New pairs are those that training lacks, and this data has no train split. Give --train_file."
        )
    if options.builder != "cp" and "train" in sources:
        raise InputError(f"split {options.builder} builds a test set, so --from cannot name train. Name another split.")

    # SLAKE-LB's own question types and case-sensitive answers are what reproduce its counts.
    slake_lb = (
        getattr(options, "mode", None) == "inverted" and args.dataset == "slake" and args.language in (None, "en")
    )
    if slake_lb:
        tables = {name: as_slake_lb(table) for name, table in tables.items()}
    pool = pool_questions({name: tables[name] for name in sources})

    if options.builder == "mscg":
        built = compositional_split(tables["train"], pool, images, options.primitives, options.per_subset, options.seed)
    elif options.builder == "cp":
        answers = [row[0] for row in pool["answers"].to_pylist()] if slake_lb else main_answers(pool, metric)
        built = changing_priors_split(pool, answers, options.mode, options.seed)
    else:
        built = out_of_distribution_split(pool, main_answers(pool, metric), options.group_by, options.all_groups)

    report = {
        "from": sources,
        "metric": _PLAIN_METRICS.get(metric, metric),
        "left_out_without_answer": sum(len(tables[name]) for name in sources) - len(pool),
    }
    result = {name: tables[name] for name in ("train", "validation") if name in tables} | built.tables
    if "validation" in tables:
        # GQA's balanced validation questions are among its full ones, and a model must not be chosen on its test set.
        result["validation"] = without_pooled(tables["validation"], pool)
        report["validation_rows_pooled"] = len(tables["validation"]) - len(result["validation"])
    _warn_of_missing_pictures(images)
    return BuiltSplit({name: table for name, table in result.items() if len(table)}, report | built.report), images


def _load(options: argparse.Namespace, args: DataArguments) -> tuple[dict[str, pa.Table], pa.Table, str, list[str]]:
    """Return the tables by split, their images, the metric, and the names of the splits to draw from."""
    data = load_data(args, with_images=False, carve_validation=False)
    tables = {name: as_table(split) for name, split in data.splits.items()}
    images = as_table(data.images)
    sources = []
    for name in options.sources or _default_sources(options.builder, tables):
        if name not in tables:  # the benchmark's own word, or a split that training runs do not read
            try:
                extra = load_split(args, name, with_images=False)
            except InputError as error:  # the other commands choose a split with --split
                raise InputError(str(error).replace("with --split from:", "with --from among:")) from None
            [(name, split)] = extra.splits.items()
            if name == "validation" and name not in tables:
                raise InputError(f"{data.name} has no validation split. Choose with --from among: {', '.join(tables)}.")
            tables[name], more = as_table(split), as_table(extra.images)
            images = pa.concat_tables([images, more.filter(pc.invert(pc.is_in(more["image_id"], images["image_id"])))])
        sources.append(name)
    return tables, images, data.metric, list(dict.fromkeys(sources))


def _default_sources(builder: str, tables: dict[str, pa.Table]) -> list[str]:
    answered = [name for name, table in tables.items() if pc.max(pc.list_value_length(table["answers"])).as_py()]
    held_out = sorted(name for name in answered if name.startswith("test"))
    if not held_out and "validation" in answered:
        held_out = ["validation"]
    sources = held_out if builder == "mscg" else held_out[:1]
    if builder == "cp" and "train" in answered:
        sources = ["train", *sources]
    if not sources:
        raise InputError("This data has no test or validation split with answers to draw from. Give --test_file.")
    return sources


def _warn_of_missing_pictures(images: pa.Table) -> None:
    if missing := [path for path in images["path"].to_pylist() if not Path(path).is_file()]:
        logger.warning(
            "%d of the %d pictures are not there, such as %s. The split names them by these paths, so put them there "
            "before training, or build it again with --image_dir.",
            *(len(missing), len(images), missing[0]),
        )
