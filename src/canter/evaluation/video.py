"""Shows an evaluation in a window, or records it."""

import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from canter.envs.adapters.table import adapter_for
from canter.envs.opening import traits_of
from canter.envs.source import Source
from canter.errors import CanterError, missing_extra

_CODECS = {".mp4": "libx264", ".webm": "libvpx-vp9", ".gif": "gif"}


def make_watched(source: Source, render: bool, video: str | os.PathLike[str] | None) -> Any:
    if video is None and not render:
        return source.make()
    if video is not None and render:
        raise CanterError("Choose one of render and video: an environment draws to one place.")
    if video is not None:
        path = Path(video).expanduser()
        if path.suffix.lower() not in _CODECS:
            raise CanterError(f"A video is saved as .mp4, .webm or .gif. Rename {path} to match.")
        if importlib.util.find_spec("imageio_ffmpeg") is None:
            raise missing_extra("Recording a video", "video")
        return _record(_make_drawing(source, "rgb_array"), _Video(path))
    screens = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")
    if sys.platform == "linux" and not any(map(os.environ.get, screens)):
        raise CanterError("There is no screen to render on. Record with --video FILE.mp4 instead.")
    return _make_drawing(source, "human")


def _make_drawing(source: Source, mode: str) -> Any:
    env = source.make(render_mode=mode) if source.accepts("render_mode") else source.make()
    if reason := traits_of(source, env).no_drawing:
        raise CanterError(reason)
    if source.is_ready_made:
        raise CanterError(
            "An environment that is already made cannot be watched. Pass a function that makes it."
        )
    layers = env, getattr(env, "unwrapped", env)
    if mode not in (getattr(layer, "render_mode", None) for layer in layers):
        raise CanterError(
            f"{source.name} cannot be drawn this way. It must take a render_mode argument, keep "
            f"it as the environment's render_mode, and support {mode!r}."
        )
    needs_pygame = type(env.unwrapped).__module__.startswith("gymnasium.envs.classic_control")
    if needs_pygame and importlib.util.find_spec("pygame") is None:
        raise missing_extra(f"Drawing {source.name}", "video")
    return env


def _record(env: Any, video: "_Video") -> Any:
    """Add a frame after each reset and step, to an environment of any kind."""
    reset, step, close = env.reset, env.step, env.close
    rate = env.metadata.get("render_fps") or 30
    has_copies = adapter_for(env).traits(env).copies is not None  # Only the first is recorded.
    first_frame: list[np.ndarray] = []

    def draw() -> np.ndarray:
        frame = env.render()
        return np.array(frame[0] if has_copies else frame, order="C")

    def recorded_reset(*arguments: Any, **keywords: Any) -> Any:
        result = reset(*arguments, **keywords)
        first_frame[:] = [draw()]  # Held back, since a reset may be followed by another.
        return result

    def recorded_step(action: Any) -> Any:
        result = step(action)
        for frame in (*first_frame, draw()):
            video.add(frame, rate)
        first_frame.clear()
        return result

    def close_both() -> None:
        video.close()
        close()

    env.reset, env.step, env.close = recorded_reset, recorded_step, close_both
    return env


class _Video:
    """Streams each frame to ffmpeg, so a long video takes no more memory than a short one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._writer: Any = None

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def add(self, frame: np.ndarray, rate: float) -> None:
        if frame.ndim != 3 or frame.shape[2] != 3 or frame.dtype != np.uint8:
            raise CanterError(
                "For a video, render must return a uint8 array of [height, width, 3], not "
                f"{frame.dtype} of {list(frame.shape)}."
            )
        if self._writer is None:
            self._open(frame.shape[1], frame.shape[0], rate)
        self._writer.send(frame)

    def _open(self, width: int, height: int, rate: float) -> None:
        import imageio_ffmpeg

        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.open("ab").close()
        except OSError as error:
            raise CanterError(f"Cannot write {self._path}: {error.strerror}.") from None
        codec = _CODECS[self._path.suffix.lower()]
        self._writer = imageio_ffmpeg.write_frames(
            # Absolute, or ffmpeg would read a leading "-" as a flag and "name:" as a protocol.
            str(self._path.resolve()),
            (width, height),
            fps=rate,
            codec=codec,
            pix_fmt_out="rgb8" if codec == "gif" else "yuv420p",
            macro_block_size=2,
            ffmpeg_log_level="error",
        )
        self._writer.send(None)
