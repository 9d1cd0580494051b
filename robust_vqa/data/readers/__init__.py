"""One reader for each layout of files. Each gives a `Source`, whose splits are read only when they are asked for."""

from robust_vqa.data.arguments import DataArguments
from robust_vqa.data.readers.gqa import open_gqa
from robust_vqa.data.readers.gqa_shifted import open_gqa_mscg, open_gqa_ood
from robust_vqa.data.readers.hub import open_hub
from robust_vqa.data.readers.own import open_files, open_folder
from robust_vqa.data.readers.scenes import open_scenes
from robust_vqa.data.readers.slake import open_slake
from robust_vqa.data.readers.source import Source, as_path
from robust_vqa.data.readers.vqa import open_vqa_ce, open_vqa_cp, open_vqa_v2
from robust_vqa.errors import InputError

_BENCHMARK_READERS = {
    "gqa": open_gqa,
    "gqa-ood": open_gqa_ood,
    "gqa-mscg": open_gqa_mscg,
    "vqa-v2": open_vqa_v2,
    "vqa-cp-v1": open_vqa_cp,
    "vqa-cp-v2": open_vqa_cp,
    "vqa-ce": open_vqa_ce,
    "slake": open_slake,
    "slake-lb": open_slake,
}


def open_source(args: DataArguments) -> Source:
    """Choose the reader that the flags ask for."""
    if args.dataset == "scenes":
        return open_scenes(args.scenes_seed)
    if args.dataset_name:
        return open_hub(args, args.dataset_name)
    if not args.data_dir:
        return open_files(args)
    folder = as_path(args.data_dir)
    if not folder.is_dir():
        raise InputError(f"--data_dir {folder} is not a folder. Point it at the folder that holds the data's files.")
    return _BENCHMARK_READERS[args.dataset](args, folder) if args.dataset else open_folder(args, folder)
