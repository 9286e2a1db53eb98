"""What a run says as it starts."""

from collections.abc import Iterator, Mapping, Sequence

from canter.collect.transitions import Demonstrations
from canter.config.common import AlgorithmSettings
from canter.config.config import Config
from canter.config.off_policy import OffPolicySettings, SACSettings
from canter.envs.held_out import in_words
from canter.envs.source import Source
from canter.evaluation.players import RANDOM
from canter.learning.algorithm import Algorithm


def opening_lines(
    config: Config,
    source: Source,
    algorithms: Mapping[str, Algorithm],
    resumed_from: int | None,
    held_out: Source | None = None,
    teams: Sequence[str] = (),
    members: Sequence[str] = (),
) -> Iterator[str]:
    """`members` are the names of all agents, in a game that has them."""
    run = config.run
    architectures = {name: algorithm.architecture for name, algorithm in algorithms.items()}
    limits = [f"{count:,} {unit}" for unit in ("steps", "episodes") if (count := vars(run)[unit])]
    task = f"{run.algo.upper()} on {source.name} for {' or '.join(limits)}"
    if resumed_from is None:
        origin = "its tuned preset" if config.from_preset else "the default settings"
        yield f"Training {task}, from {origin}."
    else:
        yield f"Resuming {task}, from step {resumed_from:,}."
    if run.device == "cpu":
        threads = max((algorithm.threads for algorithm in algorithms.values()), default=1)
        kernels = next((net.instruction_set for net in architectures.values()), None)
        count = f"up to {threads} threads" if threads > 1 else "one thread"
        yield f"Learning uses {count}, with {f'the {kernels}' if kernels else 'no'} kernels."
    if held_out:
        yield f"Evaluation and the final score use {in_words(held_out)}."
    if run.has_opponents:
        rival = "a random player" if run.opponent in (None, RANDOM) else "the opponent"
        yield f"The teams are {', '.join(teams)}. " * bool(teams) + f"Scores are against {rival}."
    elif config.algorithm.learns_in_groups and len(teams) > 1:
        yield (
            "Agents that share a policy are one group, and add up their rewards. If some are "
            "rivals, give --self-play."
        )
    if isinstance(config.algorithm, SACSettings):
        width = config.algorithm.critic_width
        kind = f"normalised and distributional, {width} wide" if width else "the paper's"
        yield f"The critics are {kind} (--critic-width {width or 'none'})."
    if run.env_backend == "compiled" and source.id:
        yield (
            "Using the environment's compiled JAX twin (--env-backend gymnasium turns that "
            "off). The final score comes from Gymnasium."
        )
    if len(architectures) == 1 and len(members) > 1:
        yield f"The {len(members)} agents share one policy, and each one's decision is a step."
    if len(architectures) > 1:
        yield f"Each of these gets a policy of its own: {', '.join(architectures)}."
    for name, architecture in architectures.items():
        owner = f"{name}'s" if len(architectures) > 1 else "The"
        for field, reading in architecture.readings().items():
            yield f"{owner} {field} is read as {reading}."
    readers = [net.observations for net in architectures.values() if not net.encoder]
    if config.algorithm.image_layout != "flat" and any(reader.tables for reader in readers):
        yield "If a table is really an image, give --image-layout channels_first or channels_last."
    if source.id is None and any(reader.images for reader in readers):
        yield "If an image is really a table of numbers, give --image-layout flat."


def demonstrations_in_words(shown: Demonstrations, settings: AlgorithmSettings | None) -> str:
    steps, whole = shown.steps, int(shown.is_whole.sum())
    episodes = int(steps.ended.sum())
    text = f"The demonstrations have {len(steps.reward):,} steps in {episodes:,} episode"
    text += "s" * (episodes != 1)
    text += f", with a mean return of {steps.reward.sum() / episodes:,.2f}." if whole else "."
    if isinstance(settings, OffPolicySettings) and not whole:
        return f"{text} They have no rewards, so they stay out of replay."
    if isinstance(settings, OffPolicySettings) and not settings.replays_demonstrations:
        return f"{text} They have no costs, so they stay out of replay."
    if isinstance(settings, OffPolicySettings):
        text += f" Replay starts with {min(whole, settings.buffer_size):,} of those steps"
        return text + (", which fill buffer_size." if whole > settings.buffer_size else ".")
    return text
