"""The stand-in player, and Unity's own files where they are at hand."""

import json
import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BUILDS = ROOT / "examples" / "unity" / "builds"
DATA = Path(os.environ.get("CANTER_UNITY_DATA") or ROOT.parent / "shared" / "unity" / "data")
needs_data = pytest.mark.skipif(
    not DATA.is_dir(),
    reason="Unity's demos, models and configs are not part of Canter. Set CANTER_UNITY_DATA.",
)


class Listener:
    def __init__(self):
        self.said, self.warned = [], []
        self.say, self.warn = self.said.append, self.warned.append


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
