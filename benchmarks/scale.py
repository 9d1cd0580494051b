"""Train one epoch on generated data of one size and of ten times that, and watch the time and the memory. Linux only.

    python benchmarks/scale.py --questions 100000

The model is a narrow UpDn with both methods, on a random one-layer encoder, so that the data's costs are what shows.
Memory is the proportional anonymous and shared memory of the process and its loader workers, the model included.
Other flags go to `train`.
"""

import argparse
import json
import multiprocessing
import os
import re
import sys
import tempfile
import time
from contextlib import redirect_stdout, suppress
from pathlib import Path

import psutil
from generated import write_data

MODEL = "--method=mscg+pdgh", "--hidden_size=64", "--redundancy_size=64", "--grid_size=6", "--num_train_epochs=1"
# The separation loss costs the same at any size of data, and at 3,129 answers would hide the rest.
BATCHES = (
    "--separation_weight=0",
    "--per_device_train_batch_size=512",
    "--dataloader_num_workers=2",
    "--disable_tqdm=true",
)


def save_encoder(folder: Path) -> None:
    from transformers import SiglipImageProcessor, SiglipVisionConfig, SiglipVisionModel

    sizes = {"hidden_size": 256, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
    SiglipVisionModel(SiglipVisionConfig(image_size=48, patch_size=8, vision_use_head=False, **sizes)).save_pretrained(
        folder
    )
    SiglipImageProcessor(size={"height": 48, "width": 48}).save_pretrained(folder)


def train(flags: list[str], folder: Path) -> None:
    multiprocessing.set_start_method("fork", force=True)  # as in a command of its own
    from robust_vqa.training import VQATrainer
    from robust_vqa_cli.main import main

    step, times = VQATrainer.training_step, [time.monotonic()]
    VQATrainer.training_step = lambda *args, **kwargs: times.append(time.monotonic()) or step(*args, **kwargs)
    with redirect_stdout(sys.stderr):
        main(["train", *flags, f"--output_dir={folder / 'run'}", "--overwrite_output_dir"])
    seconds = {
        "to_first_step": times[1] - times[0],
        "epoch": times[-1] - times[1],
        "after": time.monotonic() - times[-1],
    }
    (folder / "seconds.json").write_text(json.dumps(seconds))


def gigabytes(process: psutil.Process) -> float:
    total = 0
    with suppress(psutil.Error, OSError):
        for each in (process, *process.children(recursive=True)):
            total += sum(
                map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", Path(f"/proc/{each.pid}/smaps_rollup").read_text()))
            )
    return total * 1024 / 1e9


def watch(flags: list[str], folder: Path) -> dict[str, float]:
    child, peak = multiprocessing.get_context("spawn").Process(target=train, args=(flags, folder)), 0.0
    child.start()
    process = psutil.Process(child.pid)
    while child.is_alive():
        peak = max(peak, gigabytes(process))
        child.join(0.5)
    if child.exitcode:
        raise SystemExit("Training failed.")
    return json.loads((folder / "seconds.json").read_text()) | {"peak_gb": peak}


def measure(questions: int, extra: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ["ROBUST_VQA_CACHE"] = str(folder / "cache")
        save_encoder(folder / "encoder")
        flags = [
            *write_data(folder / "data", questions, 48),
            *MODEL,
            *BATCHES,
            f"--vision_encoder={folder / 'encoder'}",
        ]
        found = watch([*flags, *extra], folder)
        return found | {"features_gb": sum(path.stat().st_size for path in folder.glob("cache/features/*/*")) / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--questions", type=int, default=100_000, help="the smaller size")
    args, extra = parser.parse_known_args()
    small, large = (measure(args.questions * times, extra) for times in (1, 10))
    for name in small:
        print(f"{name:<14} {small[name]:8.2f} {large[name]:8.2f}   growth {large[name] / small[name]:.1f}")


if __name__ == "__main__":
    main()
