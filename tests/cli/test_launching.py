"""The package in processes of its own: installed outside the checkout, and under the launchers."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from processes import PACKAGES, TORCHRUN, call

ROOT = Path(__file__).parents[2]


@pytest.fixture
def train_flags(model_flags, colour_data, tmp_path):
    learn = "--method=mscg+pdgh", "--max_steps=150", "--learning_rate=5e-3"
    return *model_flags("updn"), *colour_data, *learn, "--output_dir", tmp_path / "run"


def result(tmp_path):
    return json.loads((tmp_path / "run/test_results.json").read_text())


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_trains(origin, train_flags, tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
        (requirement,) = source.glob("dist/*.whl")
    else:
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
            call("git", *step, cwd=source)
        requirement = f"git+{source.as_uri()}"
    offline = "--no-deps", "--no-index", "--no-build-isolation"
    call(sys.executable, "-m", "pip", "install", *offline, "--target", target, requirement)

    # An editable install would fill in for any module that the copy lacks.
    modules = {path.relative_to(ROOT) for package in PACKAGES for path in (ROOT / package).rglob("*.py")}
    assert {path.relative_to(target) for path in target.rglob("*.py")} == modules
    assert len(list(target.rglob("*_template.*"))) == 2
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(target)}}
    assert str(target) in call(sys.executable, "-c", "import robust_vqa; print(robust_vqa.__file__)", **options)
    call(target / "bin/robust-vqa", "train", *train_flags, **options)
    assert result(tmp_path)["test_accuracy"] == 100


def test_accelerate_launches_the_example(train_flags, tmp_path):
    config = ROOT / "examples/accelerate/one-gpu.yaml"
    launch = sys.executable, "-m", "accelerate.commands.launch", "--config_file", config
    call(*launch, ROOT / "examples/run_vqa.py", *train_flags)
    assert result(tmp_path)["test_accuracy"] == 100


def test_two_processes_train_and_score_each_question_once(train_flags, tmp_path):
    flags = *train_flags, "--use_cpu", "--per_device_eval_batch_size=3"
    call(*TORCHRUN, ROOT / "examples/run_vqa.py", *flags)
    assert json.loads((tmp_path / "run/run_arguments.json").read_text())["environment"]["processes"] == 2
    assert (result(tmp_path)["test_accuracy"], result(tmp_path)["test_questions"]) == (100, 12)


def test_help_starts_without_torch():
    for command in ([], ["score"], ["ask"], ["evaluate"], ["split"], ["push"], ["app"]):
        script = (
            f"import sys; sys.modules['torch'] = None; from robust_vqa_cli.main import main; main({command} + ['-h'])"
        )
        assert "usage: robust-vqa" in call(sys.executable, "-c", script)


def test_a_split_is_built_without_torch(colour_data, tmp_path):
    script = "import sys; from robust_vqa_cli.main import main; main(); assert 'torch' not in sys.modules"
    call(sys.executable, "-c", script, "split", "cp", *colour_data, "--output_dir", tmp_path / "split")
    assert (tmp_path / "split/test.jsonl").exists()
