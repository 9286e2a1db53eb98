"""The settings of a run. The algorithm's settings are in the classes that algorithms.py lists.

The flags, the Python keywords and the keys of a config file all come from these declarations. A
default of None is worked out from the other settings, or means "off", as the help says.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

from canter.config.algorithms import DEFAULT_ALGORITHM, GAME_ALGORITHM, AlgorithmName
from canter.config.declaration import (
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Condition,
    Range,
    Tag,
    setting,
    up_to,
)

EPISODE_COUNT = up_to(100_000, POSITIVE)
_EVALUATING = Condition("eval_every is not 0", lambda run: run.eval_every != 0)
_POOLING = Condition("self_play is on, and algo is not klent", lambda run: run.has_pool)
_OF_THE_COMMAND = Tag.NOT_SAVED | Tag.INCIDENTAL
_OF_THE_MACHINE = Tag.RESUMABLE | Tag.INCIDENTAL
_OF_THE_ARITHMETIC = Tag.ARITHMETIC | Tag.RESUMABLE | Tag.FOR_AGENT


@dataclass(frozen=True)
class RunSettings:
    """What to train on, for how long, and where."""

    env: str | None = setting(
        None, "A Gymnasium id, module:Id, my_env.py:make or package.module:make."
    )
    algo: AlgorithmName = setting(
        DEFAULT_ALGORITHM,
        "The algorithm. Self-play on a game in JAX takes klent by default.",
        tags=Tag.FOR_AGENT,
    )
    out: str | None = setting(
        None, "The run folder. By default, a new folder under runs/.", tags=_OF_THE_COMMAND
    )
    force: bool = setting(
        False, "Replace the run that is already in the run folder.", tags=_OF_THE_COMMAND
    )
    init_from: str | None = setting(
        None, "Start from the best policy of this earlier run.", tags=Tag.FOR_AGENT
    )
    demonstrations: str | None = setting(
        None,
        "Episodes to learn from too: an .npz or .demo file, a folder of those, a Minari "
        "dataset, or a run of `canter offline`.",
        tags=Tag.FOR_AGENT,
    )
    preset: bool = setting(True, "Start from the tuned settings for this environment id, if any.")
    seed: int = setting(
        0,
        "Seeds the weights, the exploration and the environments.",
        NOT_NEGATIVE,
        tags=Tag.FOR_AGENT,
    )
    steps: int | None = setting(
        200_000,
        "Stop after this many steps, rounded up to whole rollouts. "
        "There is no limit if you give episodes alone.",
        POSITIVE,
        tags=Tag.RESUMABLE | Tag.DEFINES_SCORE | Tag.FOR_AGENT,
    )
    episodes: int | None = setting(
        None, "Stop after this many training episodes.", POSITIVE, tags=Tag.DEFINES_SCORE
    )
    target_return: float | None = setting(
        None,
        "Stop at the first evaluation that reaches this mean return. With eval_every 0, "
        "when the last 100 training episodes do.",
        Range("a number", lambda _: True, often_thousands=True),
        tags=Tag.DEFINES_SCORE,
    )
    env_option: dict[str, Any] = setting({}, "A keyword argument for the environment. Repeatable.")
    max_episode_steps: int | None = setting(
        None,
        "Truncate episodes at this length, in place of the environment's limit.",
        POSITIVE,
        tags=Tag.DEFINES_SCORE,
    )
    ignore_observations: tuple[str, ...] = setting(
        (),
        "Keys of a Dict observation to leave out.",
        tags=Tag.FOR_AGENT,
        metavar="KEY",
    )
    hook: str | None = setting(
        None,
        "A function to call between updates, such as curriculum.py:advance.",
        tags=Tag.CODE | Tag.RESUMABLE,
        metavar="FUNCTION",
    )
    self_play: bool = setting(
        False, "In a game with rival teams, play against past and current policies."
    )
    opponent: str | None = setting(
        None,
        "A fixed player for the other teams: random, a run folder or file.py:function. With "
        "self_play, it is met only in evaluation.",
        tags=Tag.CODE | Tag.RESUMABLE | Tag.DEFINES_SCORE,
        metavar="PLAYER",
    )
    teams: dict[str, list[str]] = setting(
        {},
        "Who plays with whom in a PettingZoo game, such as player_0,player_2 player_1,player_3. "
        "By default, that follows from the agents' names and rewards.",
        tags=Tag.DEFINES_SCORE,
        metavar="[NAME=]AGENT,AGENT",
    )
    separate_policies: bool | None = setting(
        None,
        "Give each team a policy of its own. By default, only where rivals see the same thing and "
        "need different actions.",
    )
    pool_size: int = setting(
        10,
        "Past policies that self-play keeps.",
        up_to(1_000, POSITIVE),
        _POOLING,
    )
    pool_every: int | None = setting(
        None,
        "Steps between the policies that join the pool. By default, a twentieth of the run.",
        POSITIVE,
        _POOLING,
    )
    latest_share: float = setting(
        0.5,
        "The share of games in which the current policy plays all teams.",
        FRACTION,
        _POOLING,
    )
    averaging: float = setting(
        0.15,
        "Evaluate and save an average of the policy's weights, which lies this share of the run "
        "back. 0 for off.",
        Range("from 0 to 0.5", lambda value: 0 <= value <= 0.5),
        _POOLING,
    )
    env_backend: Literal["auto", "compiled", "gymnasium", "envpool"] = setting(
        "auto", "Train on the environment's JAX twin, on the environment itself, or on EnvPool's."
    )
    workers: int | None = setting(
        None,
        "Processes that step the environments; 0 uses the main process. By default, one for each "
        "core on Box2D, MuJoCo and Atari, and otherwise 0.",
        up_to(4_096, NOT_NEGATIVE),
        tags=_OF_THE_MACHINE,
    )
    # Not saved, since a run from someone else must not choose where code is sent.
    ray: str | None = setting(
        None,
        "The address of a Ray cluster to put the workers on, or local to start one.",
        tags=_OF_THE_COMMAND | Tag.RESUMABLE,
        metavar="ADDRESS",
    )
    env_timeout: float | None = setting(
        300.0,
        "Give up on an environment whose step takes this many seconds; none for off.",
        replace(POSITIVE, often_thousands=True),
        tags=_OF_THE_MACHINE,
    )
    eval_env: str | None = setting(
        None,
        "A held-out environment, which chooses the best policy and gives the final score.",
        tags=Tag.CODE | Tag.RESUMABLE | Tag.DEFINES_SCORE,
        metavar="ENV",
    )
    eval_env_option: dict[str, Any] = setting(
        {},
        "A keyword argument for the held-out environment. Without eval_env, that is env with "
        "these options changed. Repeatable.",
        tags=Tag.DEFINES_SCORE,
    )
    eval_every: int | None = setting(
        None,
        "Steps between evaluations, 0 for off. By default, a twentieth of the run.",
        NOT_NEGATIVE,
    )
    eval_episodes: int | None = setting(
        None,
        "Episodes in each evaluation. By default 10, or 50 on a compiled environment.",
        EPISODE_COUNT,
        _EVALUATING,
    )
    eval_budget: float | None = setting(
        None,
        "Skip evaluations that would take more than this many steps for each training step. "
        "By default 0.1 (0.5 off-policy), or no limit if you give eval_every.",
        POSITIVE,
        _EVALUATING,
    )
    final_episodes: int = setting(
        20, "Fresh episodes that give the final score.", EPISODE_COUNT, tags=Tag.DEFINES_SCORE
    )
    random_play: bool | None = setting(
        None,
        "Score random play on the final episodes too. By default on, unless the environment may "
        "be the only copy, such as a real robot.",
        tags=_OF_THE_MACHINE,
    )
    baseline: str | None = setting(
        None,
        "A player to compare with on the final episodes: a run folder or file.py:function.",
        tags=Tag.CODE | Tag.RESUMABLE | Tag.INCIDENTAL,
        metavar="PLAYER",
    )
    log_every: int | None = setting(
        None, "Steps between rows of metrics.csv. By default, about 100 rows a run.", POSITIVE
    )
    checkpoint_every: int | None = setting(
        None,
        "Steps between checkpoints. By default, every three minutes.",
        POSITIVE,
        tags=_OF_THE_MACHINE,
    )
    keep_policies: int = setting(
        0,
        "Keep this many policies from evenly spaced points of the run, beside the best and last.",
        up_to(1_000, NOT_NEGATIVE),
        tags=_OF_THE_MACHINE,
    )
    tracker: Literal["wandb", "mlflow"] | None = setting(
        None,
        "Also send the settings, the metrics and the curve to this tracker.",
        tags=_OF_THE_MACHINE,
    )
    device: Literal["auto", "cpu", "gpu"] = setting(
        "auto",
        "Where to learn. auto takes a GPU, if JAX has one, for large updates.",
        tags=_OF_THE_MACHINE | Tag.FOR_AGENT,
    )
    threads: int | None = setting(
        None,
        "The most CPU threads for learning. By default one for each free core, up to 8.",
        up_to(1_024, POSITIVE),
        tags=_OF_THE_MACHINE | Tag.FOR_AGENT,
    )
    kernels: bool = setting(
        True,
        "Use Canter's native kernels to act and to learn on a CPU.",
        tags=_OF_THE_ARITHMETIC | Tag.INCIDENTAL,
    )
    instruction_set: Literal["auto", "neon", "avx2", "avx512", "avx512_bf16", "amx"] = setting(
        "auto",
        "Which of the processor's instructions the kernels use. auto takes the best.",
        only=Condition("kernels is on", lambda run: run.kernels),
        tags=_OF_THE_ARITHMETIC | Tag.INCIDENTAL,
    )
    precision: Literal["auto", "float32", "bfloat16"] = setting(
        "auto",
        "Of the matrix products in learning. auto takes bfloat16 for images and wide layers, on a "
        "processor where that is faster.",
        tags=_OF_THE_ARITHMETIC,
    )
    quiet: bool = setting(
        False, "Show only warnings, without progress.", tags=_OF_THE_COMMAND | Tag.RESUMABLE
    )

    @property
    def has_opponents(self) -> bool:
        """Whether the other teams are rivals: a fixed player, or the policy's own selves."""
        return self.self_play or self.opponent is not None

    @property
    def has_pool(self) -> bool:
        """Whether self-play also meets past policies."""
        return self.self_play and self.algo != GAME_ALGORITHM
