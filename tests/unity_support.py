"""The stand-in player, and Unity's own files where they are at hand."""

import json
import os
import struct
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from tensorboardX.proto import event_pb2

ROOT = Path(__file__).parents[1]
BUILDS = ROOT / "examples" / "unity" / "builds"
DATA = Path(os.environ.get("CANTER_UNITY_DATA") or ROOT.parent / "shared" / "unity" / "data")
needs_data = pytest.mark.skipif(
    not DATA.is_dir(),
    reason="Unity's demos, models and configs are not part of Canter. Set CANTER_UNITY_DATA.",
)
BASIC = """
behaviors:
  Basic:
    max_steps: {steps}
    summary_freq: 200
    checkpoint_interval: 200
    keep_checkpoints: 2
    hyperparameters: {{buffer_size: 100, batch_size: 50, learning_rate: 0.01}}
    network_settings: {{hidden_units: 8, num_layers: 1}}
"""


class Listener:
    def __init__(self):
        self.said, self.warned = [], []
        self.say, self.warn = self.said.append, self.warned.append


def command(config, game, words=""):
    Path("a.yaml").write_text(config)
    flags, _, for_game = words.partition("--env-args")
    own = ["unity", "a.yaml", "--env", str(BUILDS / game), "--seed", "0", *flags.split()]
    return [*own, "--env-args", "--report", "report.jsonl", *for_game.split()]


def tags(folder):
    data, found = (Path(folder) / "events.out.tfevents.canter").read_bytes(), defaultdict(dict)
    while data:
        (length,) = struct.unpack_from("<Q", data)
        event, data = event_pb2.Event.FromString(data[12 : 12 + length]), data[16 + length :]
        for value in event.summary.value:
            assert event.step not in found[value.tag] or value.tag == "Hyperparameters"
            found[value.tag][event.step] = value.simple_value
    return found


def reported(event, file="report.jsonl"):
    """What the stand-in wrote with --report."""
    lines = Path(file).read_text().split("\n")[:-1] if Path(file).exists() else []
    return [record for record in map(json.loads, lines) if record["event"] == event]


def is_running(process_id):
    """An orphan that has died may stay a zombie, where nothing reaps it."""
    if sys.platform == "win32":
        return _is_running_on_windows(process_id)
    try:
        os.kill(process_id, 0)
        status = Path(f"/proc/{process_id}/status")
        return not (status.exists() and "zombie" in status.read_text())
    except (ProcessLookupError, FileNotFoundError):
        return False


def _is_running_on_windows(process_id):
    """There, signal 0 is Ctrl-C."""
    import _winapi

    try:
        process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, process_id)
    except OSError:
        return False
    try:
        return _winapi.WaitForSingleObject(process, 0) == _winapi.WAIT_TIMEOUT
    finally:
        _winapi.CloseHandle(process)
