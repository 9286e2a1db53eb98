"""Sends a run's settings, metrics and curve to Weights & Biases or to MLflow.

The run folder stays the record. A tracker that cannot start is an error before the first step,
and one that fails later costs only a warning.
"""

import hashlib
import math
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from canter.errors import CanterError
from canter.runs.folder import RunFolder
from canter.system.console import Warn
from canter.system.text import plain_line, plain_lines
from canter.training.recording.hook import Hook

_PROJECT = "canter"
_RETURN = "episodes/mean_return"
_LONGEST_RUN_NAME = 128
_LONGEST_KEY, _LONGEST_VALUE = 250, 6000  # As in mlflow/utils/validation.py.
_REFUSALS = (None, "INVALID_PARAMETER_VALUE", "BAD_REQUEST")


class _WeightsAndBiases:
    def __init__(self) -> None:
        import wandb

        self._wandb = wandb

    def start(self, name: str, group: str | None, id: str | None) -> str:
        self._run = self._wandb.init(
            project=os.environ.get("WANDB_PROJECT", _PROJECT),
            name=os.environ.get("WANDB_NAME", name),
            group=os.environ.get("WANDB_RUN_GROUP", group),
            id=id,
            resume="allow" if id else None,
            reinit="create_new",  # The user's program may have a run of its own.
            # It would record the progress bar's every frame, and print summaries of its own.
            settings=self._wandb.Settings(console="off", quiet=True),
        )
        # Its own step may never go back, as a run's does when it resumes after a kill.
        self._run.define_metric("*", step_metric="step")
        return self._run.id

    def describe(self, settings: Mapping[str, Any]) -> None:
        plain = {plain_line(key): _for_wandb(value) for key, value in settings.items()}
        self._run.config.update(plain, allow_val_change=True)

    def log(self, step: int, values: Mapping[str, float]) -> None:
        self._run.log({"step": step} | {plain_line(key): value for key, value in values.items()})

    def add_picture(self, path: Path) -> None:
        self._run.log({"curve": self._wandb.Image(str(path))})

    def finish(self, is_complete: bool) -> None:
        self._run.finish(exit_code=0 if is_complete else 1)


def _for_wandb(value: Any) -> Any:
    """It takes only what JSON and UTF-8 can hold, and would fetch what looks like an artifact."""
    if isinstance(value, list | tuple):
        return [_for_wandb(item) for item in value]
    if isinstance(value, dict) and "_type" not in value:
        return {plain_line(str(key)): _for_wandb(item) for key, item in value.items()}
    if isinstance(value, int | float | None):
        return value
    text = plain_lines(str(value))
    return repr(text) if text.startswith("wandb-artifact://") else text


class _MLflow:
    def __init__(self) -> None:
        import mlflow

        self._entities, self._client = mlflow.entities, mlflow.MlflowClient()
        self._owners: dict[str, str] = {}  # The name that each key stands for.
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
        self._experiment = os.environ.get("MLFLOW_EXPERIMENT_ID")
        if self._experiment is None:
            found = self._client.get_experiment_by_name(name)
            self._experiment = (
                found.experiment_id if found else self._client.create_experiment(name)
            )

    def start(self, name: str, group: str | None, id: str | None) -> str:
        client, tags = self._client, {"group": group} if group else {}
        earlier = id and client.search_runs([self._experiment], f"attributes.run_id = {id!r}")
        run = earlier[0] if earlier else client.create_run(self._experiment, None, tags, name)
        self._id, self._known = run.info.run_id, run.data.params
        client.update_run(self._id, status="RUNNING")
        return self._id

    def describe(self, settings: Mapping[str, Any]) -> None:
        params, tags = [], []
        for name, value in settings.items():
            key, text = self._key(name), plain_lines(str(value))[:_LONGEST_VALUE]
            if key not in self._known:
                params.append(self._entities.Param(key, text))
            elif self._known[key] != text:  # A parameter can never change.
                tags.append(self._entities.RunTag(self._key(f"resumed.{name}"), text))
        self._client.log_batch(self._id, params=params, tags=tags)

    def log(self, step: int, values: Mapping[str, float]) -> None:
        now, metric = int(1000 * time.time()), self._entities.Metric
        metrics = [metric(self._key(name), value, now, step) for name, value in values.items()]
        self._client.log_batch(self._id, metrics)

    def add_picture(self, path: Path) -> None:
        self._client.log_artifact(self._id, str(path))

    def finish(self, is_complete: bool) -> None:
        self._client.set_terminated(self._id, "FINISHED" if is_complete else "KILLED")

    def _key(self, name: str) -> str:
        """A key that MLflow takes, and that no other name has."""
        key = _for_mlflow(name)
        if len(key.encode()) > _LONGEST_KEY or self._owners.setdefault(key, name) != name:
            digest = hashlib.sha256(ascii(name).encode()).hexdigest()[:12]
            return f"{key.encode()[: _LONGEST_KEY - 13].decode(errors='ignore')}-{digest}"
        return key


def _for_mlflow(name: str) -> str:
    """MLflow takes few characters in a name, and nothing that a path would read as "." or ".."."""
    odd = r"[^\w\-. /]|^\.(?=\.)"
    parts = re.sub(odd, lambda found: f"_{ord(found[0]):x}_", name).split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)


_SERVICES: dict[str, Any] = {"wandb": _WeightsAndBiases, "mlflow": _MLflow}


def connect(kind: str) -> Any:
    """A sweep calls this before its runs do, since they cannot all create MLflow's database."""
    with _starting(kind):
        return _SERVICES[kind]()


@contextmanager
def _starting(kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        way_out = "Check MLFLOW_TRACKING_URI"
        if kind == "wandb":
            way_out = "Run `wandb login` or set WANDB_MODE=offline"
        raise CanterError(
            f"{kind} cannot start: {str(error).strip()}\n{way_out}, or give --tracker none."
        ) from None


class Tracker:
    def __init__(self, kind: str, folder: RunFolder, warn: Warn) -> None:
        """A resumed run carries on the tracker's run that it had."""
        self._kind, self._folder, self._warn = kind, folder, warn
        self._service, self._has_warned = connect(kind), False
        config = folder.read_config()
        for name in ("env_option", "eval_env_option"):
            config |= {f"{name}.{key}": value for key, value in config.pop(name, {}).items()}
        ids, parent = folder.record.get("trackers") or {}, folder.path.parent
        name, group = (plain_line(path.name)[:_LONGEST_RUN_NAME] for path in (folder.path, parent))
        is_swept = (parent / "sweep.json").exists()
        with _starting(kind):
            id = self._service.start(name, group if is_swept else None, ids.get(kind))
        folder.update_record(trackers=ids | {kind: id})
        self._send(self._service.describe, config)

    def log(self, step: int, values: Mapping[str, float]) -> None:
        def send(some: Mapping[str, float]) -> None:
            self._service.log(step, {k: float(v) for k, v in some.items() if math.isfinite(v)})

        # The headline figure also goes by its name in metrics.csv, outside any group.
        headline = {"mean_return": values[_RETURN]} if _RETURN in values else {}
        self._send(send, {**headline, **values})

    def close(self) -> None:
        """Send the curve and any final score, and end the tracker's run."""
        if result := self._folder.record.get("result"):
            names = ("mean_return", "std_return", "standard_error", "success_rate")
            final = {f"final/{name}": result[name] for name in names if result[name] is not None}
            final |= {f"final/info/{name}": mean for name, mean in result["info"].items()}
            self.log(result["steps"], final)
        if self._folder.curve_file.exists():
            with self._forgiving():
                self._service.add_picture(self._folder.curve_file)
        with self._forgiving():
            self._service.finish(is_complete=bool(result))

    def _send(self, send: Callable[[Mapping[str, Any]], None], values: Mapping[str, Any]) -> None:
        """A tracker refuses a whole batch for one entry. Then each is sent by itself."""
        with self._forgiving():
            try:
                send(values)
            except Exception as error:
                # Other codes mean that MLflow's server is out of reach, and each try is slow.
                if getattr(error, "error_code", None) not in _REFUSALS:
                    raise
                for name, value in values.items():
                    with self._forgiving():
                        send({name: value})

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_warned:
                self._warn(
                    f"{self._kind} has missed some results ({error}). The run folder has all."
                )
            self._has_warned = True


class TrackerHook(Hook):
    def __init__(self, recorder: Any, tracker: Tracker) -> None:
        self._recorder, self._tracker = recorder, tracker

    def on_row(self, name: str, row: Mapping[str, float]) -> None:
        tagged = {self._recorder.log.tag(name, key): value for key, value in row.items()}
        self._tracker.log(self._recorder.position.steps, tagged)
