"""How soon each library has a good policy: from the start of its command, with nothing compiled,
to its first evaluation at or above a threshold.

Each finished run is kept in benchmarks/.results, so the same command carries on. After a change to
the code it starts afresh. On another machine, remove that folder. Keep the machine idle.
"""

import compileall
import math
from pathlib import Path
from statistics import median
from typing import NamedTuple

from matplotlib.figure import Figure

import canter
from benchmarks.harness.choosing import chosen_rows, row_parser
from benchmarks.peers.libraries import LIBRARIES
from benchmarks.scores.races import BACKEND, TASKS, Race, Task, canter_race, canter_words, peer_race

PEERS = ("sb3", "sbx")


class Entrant(NamedTuple):
    library: str
    algo: str
    races: list[Race]
    seeds: int  # Those that count towards the median. Some may not have needed a run.


class Result(NamedTuple):
    task: Task
    cold: Entrant
    warm: Entrant
    peers: list[Entrant]


def median_seconds(entrant: Entrant) -> tuple[float, bool]:
    """Also whether that is exact. If not, it is the least that the median can be."""
    least = [math.inf if race.outcome == "ended" else race.seconds for race in entrant.races]
    most = [race.seconds if race.outcome == "reached" else math.inf for race in entrant.races]
    unrun = entrant.seeds - len(entrant.races)
    lowest = median([*least, *[0] * unrun])
    return lowest, lowest == median([*most, *[math.inf] * unrun])


def measure(task: Task) -> Result:
    """A peer is stopped at the time limit, and needs no more seeds once most have been."""

    def run_canter(is_warm: bool) -> Entrant:
        races = [canter_race(task, seed, is_warm) for seed in range(task.seeds)]
        return Entrant("canter", task.algo, races, task.seeds)

    result = Result(task, run_canter(is_warm=False), run_canter(is_warm=True), [])
    limit = task.limit * median_seconds(result.cold)[0]
    if limit == math.inf:
        raise SystemExit(f"Most of Canter's runs on {task.env} never scored {task.threshold}.")
    usual = [(library, task.algo) for library in PEERS]
    for library, algo in usual + list(task.other_peers):
        races: list[Race] = []
        for seed in range(task.peer_seeds):
            if 2 * sum(race.outcome == "stopped" for race in races) <= task.peer_seeds:
                races.append(peer_race(task, library, algo, seed, limit))
        result.peers.append(Entrant(library, algo, races, task.peer_seeds))
    return result


def rounded_down(value: float) -> float:
    """So that no lead or lower bound claims more than was measured."""
    return math.floor(value * 10) / 10


def written(seconds: float, is_exact: bool, bound_mark: str = "at least ") -> str:
    if seconds == math.inf:
        return "never"
    return f"{seconds:.1f}" if is_exact else f"{bound_mark}{rounded_down(seconds)}"


def describe(entrant: Entrant) -> str:
    each = [
        "never" if outcome == "ended" else written(seconds, outcome == "reached", ">")
        for _, seconds, outcome in entrant.races
    ]
    middle = written(*median_seconds(entrant))
    return f"{middle} ({', '.join(each)})" if entrant.seeds > 1 else middle


def table_row(result: Result) -> str:
    task, cold, warm, peers = result
    cells = [f"{task.env}, {task.threshold:,}", task.algo, BACKEND, describe(cold), describe(warm)]
    for library in PEERS:
        own = {peer.algo: describe(peer) for peer in peers if peer.library == library}
        named = "; ".join(f"{algo} {text}" for algo, text in own.items())
        cells.append(named if len(own) > 1 else own[task.algo])
    fastest, is_exact = min(map(median_seconds, peers))
    ratio, mark = fastest / median_seconds(cold)[0], "" if is_exact else "at least "
    lead = "never" if ratio == math.inf else f"{mark}{rounded_down(ratio)}x"
    return f"| {' | '.join([*cells, lead])} |"


def plot(results: list[Result], file: Path) -> None:
    """A line for each seed of each library, dashed where a peer tried another algorithm."""
    figure = Figure(figsize=(3 * max(len(results), 2), 3), layout="constrained")
    colors = {library: f"C{index}" for index, library in enumerate(("canter", *PEERS))}
    panels, lines = figure.subplots(1, len(results), squeeze=False)[0], {}
    for axes, (task, cold, _, peers) in zip(panels, results, strict=True):
        axes.axhline(task.threshold, color="grey", linestyle=":")
        for library, algo, races, _ in (cold, *peers):
            label, style = LIBRARIES[library].title, f"{colors[library]}.-"
            if algo != task.algo:
                label, style = f"{label}, {algo.upper()}", f"{colors[library]}.--"
            for race in races:
                seconds, scores = ([point[column] for point in race.curve] for column in (0, 2))
                (lines[label],) = axes.plot(seconds, scores, style, markersize=3, linewidth=1)
        axes.set(title=task.env, xlabel="Seconds", xlim=(0, None))
    panels[0].set_ylabel("Evaluation return")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines))
    figure.savefig(file, dpi=100)


def main() -> None:
    parser = row_parser(__doc__)
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="Draw every run's curve.")
    arguments = parser.parse_args()
    if (file := arguments.plot) and not (file.suffix == ".png" and file.parent.is_dir()):
        parser.error(f"--plot needs a .png file in a folder that exists, which {file} is not")
    tasks = chosen_rows(arguments.words, {f"{task.env} {task.algo}": task for task in TASKS})
    # pip has made the peers' bytecode. It makes none for an editable install.
    compileall.compile_dir(canter.__path__[0], quiet=1)
    print("| Task, threshold | Algorithm | Backend | Canter | Canter, warm ", end="")
    print("| Stable-Baselines3 | SBX | Lead |", "|---" * 8 + "|", sep="\n")
    results = []
    for task in tasks:
        results.append(measure(task))
        print(table_row(results[-1]), flush=True)
    print("", *(" ".join(canter_words(task)) for task in tasks), sep="\n")
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
