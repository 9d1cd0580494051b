"""Helpers for tests that need a process of their own."""

import os
import re
import subprocess
import sys

PACKAGES = ["robust_vqa", "robust_vqa_cli", "modeling_mscg", "modeling_pdgh"]
WITHOUT_PACKAGES = f"import sys; sys.modules.update(dict.fromkeys({PACKAGES}))\n"
TORCHRUN = sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"


def call(*command, env=None, **options):
    settings = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL, "env": os.environ | (env or {})}
    run = subprocess.run(list(map(str, command)), **settings, **options)
    assert run.returncode == 0, "\n".join(re.findall(r"\[rank0\]: (.*)", run.stderr))[-4000:] or run.stderr[-4000:]
    return run.stdout
