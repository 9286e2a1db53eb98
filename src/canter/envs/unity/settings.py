"""How to start a game: the env_settings and engine_settings of an ML-Agents configuration."""

from dataclasses import dataclass
from typing import Literal

from canter.config.declaration import NOT_NEGATIVE, POSITIVE, Range, setting, up_to

BUILD_PORT, EDITOR_PORT = 5005, 5004
PORT = Range("from 1 to 65535", lambda value: 1 <= value <= 65535)
INT32 = Range("from -1 to 2147483647", lambda value: -1 <= value < 2**31)
POSITIVE_INT32 = Range("from 1 to 2147483647", lambda value: 1 <= value < 2**31)
FLOAT32 = Range("within ±3e38", lambda value: abs(value) < 3e38)


@dataclass(frozen=True)
class EnvSettings:
    env_path: str | None = setting(None, "The built game. Without it, press Play in the Editor.")
    env_args: list[str] | None = setting(None, "Pass all the remaining words to the game.")
    base_port: int | None = setting(
        None, "The first build's port; the others count on. By default, free ports.", PORT
    )
    editor_port: int = setting(EDITOR_PORT, "The Editor's port, as in its Project Settings.", PORT)
    num_envs: int = setting(1, "Copies of the build that run side by side.", up_to(4_096, POSITIVE))
    num_areas: int = setting(1, "Areas that a TrainingAreaReplicator makes.", POSITIVE_INT32)
    seed: int = setting(-1, "Seeds the games and the learning; -1 draws one.", INT32)
    timeout_wait: float = setting(60.0, "Seconds to wait for a game to connect or step.", POSITIVE)
    max_lifetime_restarts: int = setting(10, "Most restarts of each build; -1 for any.", INT32)
    restarts_rate_limit_n: int = setting(1, "Most restarts in one period; -1 for any.", INT32)
    restarts_rate_limit_period_s: float = setting(60.0, "That period, in seconds.", NOT_NEGATIVE)
    float_image_order: Literal["auto", "channels_first", "channels_last"] = setting(
        "auto", "The real order of uncompressed images. auto goes by the package's version."
    )


@dataclass(frozen=True)
class EngineSettings:
    width: int = setting(84, "The width of the game's window, in pixels.", POSITIVE_INT32)
    height: int = setting(84, "The height of the game's window, in pixels.", POSITIVE_INT32)
    quality_level: int = setting(5, "The index of Unity's quality level.", INT32)
    time_scale: float = setting(
        20.0, "How many times faster than real time.", Range("above 0", lambda x: 0 < x < 3e38)
    )
    target_frame_rate: int = setting(-1, "Unity's Application.targetFrameRate.", INT32)
    capture_frame_rate: int = setting(60, "Unity's Time.captureFramerate.", INT32)
    no_graphics: bool = setting(False, "Run builds without rendering. Cameras are then blank.")
    no_graphics_monitor: bool = setting(False, "Render only the first build.")
