"""Results in words, for a terminal."""

from collections.abc import Mapping
from typing import Any

from canter.runs.baselines import BaselineScore


def decimal(value: float) -> str:
    """Two decimals, or two digits for a number that those would hide."""
    return f"{value:.2g}" if 0 < abs(value) < 0.1 else f"{value:,.2f}"


def info_in_words(info: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {decimal(mean)}" for name, mean in info.items())


def baseline_in_words(own: BaselineScore, episodes: int | None) -> str:
    """`episodes` are those of the policy's score."""
    who = "Random play" if own.name == "random" else f"The baseline, {own.title},"
    which = (
        "the same episodes" if own.episodes == episodes else f"the first {own.episodes} of those"
    )
    lead = f"The policy is {'behind' if own.difference < 0 else 'ahead'} by"
    lead += f" {decimal(abs(own.difference))}"
    if own.difference == 0 and not any(own.interval or ()):
        lead = "The two are level"
    elif own.interval:
        low, high = sorted(-end if own.difference < 0 else end for end in own.interval)
        lead += f" (95% interval {decimal(low)} to {decimal(high)})"
    text = f"{who} scores {decimal(own.mean_return)} on {which}"
    if own.limits and own.limits.mean_cost is not None:
        text += f", at a cost of {own.limits.mean_cost:,.4g}"
    text += ", and is over the limit" * bool(own.limits and own.limits.within_limits is False)
    cut = f" That is no whole score: {own.cut_episodes} of its episodes were cut off."
    return f"{text}. {lead}." + cut * bool(own.cut_episodes)


def estimate_in_words(run: Any) -> str:
    """`run` is the Run of `canter.offline`."""
    who = "The clone" if run.is_clone else "The policy"
    verdict = "not clearly better" if run.estimate >= run.logged_return else "perhaps WORSE"
    verdict = "clearly better" if run.is_clearly_better else verdict
    return (
        f"An episode in the logs returns {decimal(run.logged_return)}. {who}'s estimate is "
        f"{decimal(run.estimate)}, from {decimal(run.estimate_low)} to "
        f"{decimal(run.estimate_high)}: {verdict} than the logs.\nIts actions differ from the "
        f"logged ones by {run.action_distance:.0%}, as "
        f"{run.run_dir / 'actions.png'} shows."
    )


def check_in_words(found: Any) -> str:
    """`found` is a Check."""
    lines = [f"{part}: {text}" for part, text in (found.observations | found.actions).items()]
    if found.steps_per_second:
        speed = f"{found.steps_per_second:,.{0 if found.steps_per_second > 10 else 1}f}"
        lines.append(f"Speed: {speed} steps a second, for the environment alone")
    if found.episodes:
        lengths = (
            f"{found.min_length:,} to {found.max_length:,} steps (mean {found.mean_length:,.1f})"
        )
        if found.min_length == found.max_length:
            lengths = f"{found.max_length:,} steps each"
        lines += [
            f"Episodes: {found.episodes:,} ended, of {lengths}",
            f"A random policy's return: {decimal(found.mean_return)} ± {decimal(found.std_return)}",
        ]
    elif found.steps:
        lines.append(f"Episodes: none ended in {found.steps:,} steps")
    if found.success_rate is not None:
        lines.append(f"A random policy's success rate: {found.success_rate:.0%}")
    if found.info:
        lines.append(f"Means of info: {info_in_words(found.info)}")
    problems = [f"Warning: {text}" for text in found.warnings]
    problems += [f"Problem: {text}" for text in found.errors]
    return "\n".join([*lines, *([""] if lines else []), *(problems or ["No problems were found."])])
