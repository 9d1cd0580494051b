import functools
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROBUST_VQA_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_MODULES_CACHE", str(tmp_path_factory.mktemp("modules")))
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("ROBUST_VQA_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data: set ROBUST_VQA_DATA to its folder")
    return Path(folder)


@pytest.fixture(scope="session")
def updn_options(tmp_path_factory):
    import tiny

    return {
        "vision_encoder": tiny.save_vision_encoder(tmp_path_factory.mktemp("vision")),
        "text_model": tiny.save_text_model(tmp_path_factory.mktemp("text")),
        "hidden_size": 32,
        "grid_size": 3,
    }


@pytest.fixture(scope="session")
def tiny_vlm(tmp_path_factory):
    """A function from a family's name to the folder of a tiny random model of it."""
    import tiny

    return functools.cache(lambda family: tiny.save_vlm(family, tmp_path_factory.mktemp(family)))
