"""An exported C header: its time for one action beside two peers, and its size on a Cortex-M4.

Usage: python -m benchmarks.speed.headers time|m4

`time` needs gcc, and installs emx-onnx-cgen from PyPI. Keep the machine idle for it. `m4` needs
Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm.
"""

import subprocess
import sys
import tempfile
import timeit
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnxruntime
from gymnasium import spaces

import canter
from benchmarks.peers.libraries import python_in
from canter.envs.spaces import describe
from canter.policy.architecture import Architecture
from canter.policy.blocks.dense import fan_in

NUMBERS, AMOUNTS = spaces.Box(-5, 5, (17,)), spaces.Box(-1, 1, (6,))
POLICIES = {
    "64 × 64, 4 inputs": (spaces.Box(-5, 5, (4,)), spaces.Discrete(2), {"hidden": (64, 64)}),
    "64 × 64": (NUMBERS, AMOUNTS, {"hidden": (64, 64)}),
    "256 × 256": (NUMBERS, AMOUNTS, {"hidden": (256, 256), "activation": "relu"}),
    "GRU of 64": (NUMBERS, AMOUNTS, {"hidden": (64, 64), "memory": "gru"}),
    "10 × 10 picture": (
        spaces.Box(0, 255, (10, 10, 4), np.uint8),
        spaces.Discrete(6),
        {"hidden": (128,), "image_encoder": "small"},
    ),
    "84 × 84 picture": (
        spaces.Box(0, 255, (4, 84, 84), np.uint8),
        spaces.Discrete(6),
        {"hidden": ()},
    ),
}
FLAGS = (["-O2"], ["-O3", "-march=native"])
# The least time of seven rounds, in microseconds. `call` may not be optimised away.
TIMER = """
#include <stdio.h>
#include <time.h>
static void (*volatile call)(void) = act;
int main(void) {
    double least = 1e9;
    for (int round = 0; round < 7; round++) {
        clock_t start = clock();
        long count = 0;
        for (; clock() - start < CLOCKS_PER_SEC / 10; count += 50)
            for (int i = 0; i < 50; i++) call();
        double each = 1e6 * (double)(clock() - start) / CLOCKS_PER_SEC / (double)count;
        least = each < least ? each : least;
    }
    return printf("%f", least) < 0;
}
"""
# For QEMU's MPS2 board. It fills the stack with a pattern, to see how much of it acting uses.
ON_THE_BOARD = """
#include <stdint.h>
#include <stdio.h>
#include <string.h>
extern void _start(void);
static void start(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* Turns the FPU on. */
    _start();
}
__attribute__((section(".vectors"), used)) static void *const vectors[] =
    {(void *)0x20100000, start};
int main(void) {
    volatile uint32_t *top, *at;
    __asm__("mov %0, sp" : "=r"(top));
    for (at = top - 2048; at < top; at++) *at = 0xA5A5A5A5;
    for (int row = 0; row < ROWS; row++) act(row);
    for (at = top - 2048; at < top && *at == 0xA5A5A5A5; at++) {}
    printf("%d", (int)(top - at) * 4);
    for (size_t i = 0; i < sizeof actions / 4; i++) {
        unsigned long bits;
        memcpy(&bits, (float *)actions + i, 4);
        printf(" %lu", bits);
    }
    return puts("") < 0;
}
"""


def made_up(name: str) -> tuple[canter.Policy, np.ndarray]:
    """A policy with random weights, and 100 observations."""
    seen, done, options = POLICIES[name]
    options = {"activation": "tanh", "normalize_observations": True, "head": "free_std"} | options
    architecture = Architecture(describe(seen, "observation"), describe(done, "action"), **options)
    weights = architecture.init(rng := np.random.default_rng(0), fan_in, fan_in)
    for part, size in architecture.observations.statistic_sizes.items():
        weights |= {f"{part}.{own}": rng.random(size, np.float32) for own in ("mean", "scale")}
    seen.seed(0)
    return canter.Policy(architecture, weights), np.float32([seen.sample() for _ in range(100)])


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def listed(values: np.ndarray) -> str:
    return "{" + ", ".join(values.ravel().astype(str)) + "}"


def timed(program: str, flags: list[str]) -> float:
    Path("main.c").write_text(program + TIMER)
    output_of("gcc", "-w", *flags, "main.c", "-o", "main", "-lm")
    return float(output_of("./main"))


def times(name: str) -> list[float]:
    """Of onnxruntime, and then of emx-onnx-cgen and of the header under each set of flags."""
    policy, (observation, *_) = made_up(name)
    canter.export(policy, "pilot.h"), canter.export(policy, "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("model.onnx", options)
    feed = {port.name: np.zeros([1, *port.shape[1:]], np.float32) for port in session.get_inputs()}
    feed["observation"] = observation[None]
    found = [min(timeit.repeat(lambda: session.run(None, feed), number=200, repeat=7)) / 200e-6]

    in_one_file = "--large-temp-threshold", "0", "--large-weight-threshold", "0"
    emx = python_in("emx").with_name("emx-onnx-cgen")
    output_of(emx, "compile", "model.onnx", "model.c", "--input-dim", "batch=1", *in_one_file)
    # Not static, so that the compiler cannot know what they hold.
    given = f"float seen[] = {listed(observation)}, out[3][256];\n"
    others = ", ".join(f"(void *)out[{place}]" for place in range(2 * len(feed) - 1))
    programs = (
        f'#include "model.c"\n{given}void act(void) {{ model((void *)seen, {others}); }}',
        f'#include "pilot.h"\n{given}pilot_state state;\n'
        "void act(void) { pilot_act(&state, seen, NULL, out[0]); }",
    )
    return found + [timed(own, flags) for flags in FLAGS for own in programs]


def on_a_cortex_m4(name: str, optimization: str) -> str:
    policy, observations = made_up(name)
    canter.export(policy, "pilot.h")
    wanted = np.float32([np.ravel(policy.act(row)) for row in observations])
    data = f'#include "pilot.h"\n#define ROWS {len(observations)}\npilot_state state;\n'
    data += f"float seen[ROWS][PILOT_OBSERVATION_SIZE] = {listed(observations)};\n"
    data += "float actions[ROWS][PILOT_ACTION_SIZE];\n__attribute__((noinline)) void act(int row) "
    board = "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", optimization
    linking = "--specs=nano.specs", "--specs=rdimon.specs", "-Wl,--section-start=.vectors=0", "-lm"
    flash = []
    for body in (
        "actions[row][0] = seen[row][0];",
        "pilot_act(&state, seen[row], 0, actions[row]);",
    ):
        Path("main.c").write_text(f"{data}{{ {body} }}{ON_THE_BOARD}")
        output_of("arm-none-eabi-gcc", "-w", *board, "main.c", "-o", "main.elf", *linking)
        flash.append(sum(map(int, output_of("arm-none-eabi-size", "main.elf").split()[6:8])))
    qemu = (
        "qemu-system-arm",
        "-M",
        "mps2-an386",
        "-nographic",
        "-semihosting",
        "-kernel",
        "main.elf",
    )
    stack, *bits = map(int, output_of("timeout", "60", *qemu).split())
    error = np.abs(np.uint32(bits).view(np.float32) - wanted.ravel()).max()
    weights = sum(own.nbytes for key, own in policy._weights.items() if key != "log_std")
    return f"{weights:,} | {(flash[1] - flash[0]) / weights:.2f} | {stack} | {error:.0e}"


if __name__ == "__main__":
    if sys.argv[1:] not in (["time"], ["m4"]):
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        if sys.argv[1] == "time":
            columns = (f"{who}, {' '.join(flags)}" for flags in FLAGS for who in ("emx", "Canter"))
            print(f"| Microseconds | onnxruntime | {' | '.join(columns)} |")
            for kind in POLICIES:
                print(
                    f"| {kind} | {' | '.join(f'{own:,.1f}' for own in times(kind))} |", flush=True
                )
        else:
            print("| Policy | Flag | Bytes of weights | Flash ÷ weights | Bytes of stack | Error |")
            for kind in ("64 × 64, 4 inputs", "64 × 64", "GRU of 64"):
                for flag in ("-Os", "-O2"):
                    print(f"| {kind} | {flag} | {on_a_cortex_m4(kind, flag)} |", flush=True)
