"""What `canter unity --resume` keeps, and which run it takes."""

import shutil
from pathlib import Path

import pytest
from unity_support import BASIC, command

from canter.cli.main import main
from canter.runs.folder import RunFolder

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]


def test_a_behaviour_keeps_its_arithmetic_and_a_copied_config_resumes_the_copy():
    assert main(command(BASIC.format(steps=100), "Basic", "--precision bfloat16 --threads 1")) == 0
    assert RunFolder.open("results/ppo/Basic").read_config()["threads"] == 1
    assert main(command(BASIC.format(steps=200), "Basic", "--resume")) == 0
    assert RunFolder.open("results/ppo/Basic").read_config()["precision"] == "bfloat16"

    shutil.copytree("results/ppo", "copy")
    copied = Path("copy/configuration.yaml")
    copied.write_text(copied.read_text().replace("max_steps: 200", "max_steps: 300"))
    assert main(["unity", str(copied), "--resume", "--trust"]) == 0
    assert Path("copy/Basic/Basic-300.onnx").exists()
    assert not Path("results/ppo/Basic/Basic-300.onnx").exists()
