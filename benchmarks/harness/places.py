"""The folders that the benchmarks use, whatever the working directory."""

from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parents[1]
ROOT = BENCHMARKS.parent
TASK_FILES = BENCHMARKS / "tasks"
RESULTS = BENCHMARKS / ".results"
PEER_ENVIRONMENTS = BENCHMARKS / ".peers"
UNITY_EXAMPLES = ROOT / "examples" / "unity"
