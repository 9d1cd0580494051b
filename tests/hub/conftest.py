import pytest
import stand_in_hub


@pytest.fixture
def hub():
    with stand_in_hub.serving() as server:
        yield server


@pytest.fixture
def saved(run, model_flags, colour_data, tmp_path):
    """A function that trains a tiny model on the colours, and returns its folder."""

    def train(name, *flags, backbone="updn", steps=3):
        flags = *model_flags(backbone), *colour_data, f"--max_steps={steps}", "--learning_rate=5e-3", *flags
        run("train", *flags, "--output_dir", tmp_path / name)
        return tmp_path / name

    return train
