"""What `canter unity --resume` keeps, and which run it takes."""

import shutil

import pytest
from unity_support import BASIC, command

from canter.cli.main import main
from canter.runs.folder import RunFolder

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]


def test_a_behaviour_keeps_its_arithmetic_and_a_copied_config_says_which_run_it_resumes(capsys):
    assert main(command(BASIC.format(steps=100), "Basic", "--precision bfloat16 --threads 1")) == 0
    assert RunFolder.open("results/ppo/Basic").read_config()["threads"] == 1
    assert main(command(BASIC.format(steps=200), "Basic", "--resume")) == 0
    assert RunFolder.open("results/ppo/Basic").read_config()["precision"] == "bfloat16"

    shutil.copytree("results/ppo", "copy")
    for home, warns in (("results/ppo", False), ("copy", True)):
        assert main(["unity", f"{home}/configuration.yaml", "--resume", "--check"]) == 0
        assert ("but the run to resume is" in capsys.readouterr().err) == warns
