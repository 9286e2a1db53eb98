import os
import signal
import subprocess
import sys

import pytest

import canter

pytestmark = pytest.mark.slow


@pytest.mark.posix
def test_a_terminal_gets_a_live_bar_and_ctrl_c_saves_the_policy():
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "canter", "train", "CartPole-v1", "--steps", "1e9"]
    with subprocess.Popen(
        [*command, "--out", "[red]run"],
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(theirs)
        try:
            shown = b""
            while b"left, mean return" not in shown:
                shown += os.read(ours, 4096)
            process.send_signal(signal.SIGINT)
            while b"canter resume '[red]run'" not in shown:
                shown += os.read(ours, 4096)
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert b"\x1b[" in shown
    assert canter.load("[red]run").act([0, 0, 0, 0]) in (0, 1)
