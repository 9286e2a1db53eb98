"""Compiles the kernels. hatch_build.py runs this file, so it imports nothing of Canter's.

python src/canter/native/build.py             builds the library beside this file
python src/canter/native/build.py TARGET      does so for another system, such as x86_64-windows
python src/canter/native/build.py --lint      checks the sources for every system, with warnings on
"""

import hashlib
import platform
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCES = HERE / "c"
ZIG = (sys.executable, "-m", "ziglang", "cc")  # Clang, from a wheel.

# Zig's name for each system. The oldest versions are named, so that a wheel can move.
TARGETS = {
    "x86_64-linux": "x86_64-linux-gnu.2.17",
    "aarch64-linux": "aarch64-linux-gnu.2.17",
    "aarch64-darwin": "aarch64-macos.11.0",
    "x86_64-windows": "x86_64-windows-gnu",
}
_SUFFIXES = {"linux": ".so", "darwin": ".dylib", "windows": ".dll"}
_AVX2 = ("-mavx2", "-mfma", "-mprfchw")
_AVX512 = (*_AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl")
INSTRUCTION_SETS: dict[str, dict[str, tuple[str, ...]]] = {
    "x86_64": {
        "avx2": _AVX2,
        "avx512": _AVX512,
        "avx512_bf16": (*_AVX512, "-mavx512bf16"),
        "amx": (*_AVX512, "-mavx512bf16", "-mamx-tile", "-mamx-bf16"),
    },
    "aarch64": {"neon": ()},
}
_FLAGS = ("-std=c11", "-fPIC", "-fvisibility=hidden", "-ffp-contract=fast")
_WARNINGS = ("-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Wcast-qual", "-Werror")


def this_system() -> str:
    machine = platform.machine().lower()
    machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    return f"{machine}-{'windows' if sys.platform == 'win32' else sys.platform}"


def library_name(system: str) -> str:
    """It holds a digest of the sources, so a library that is out of date is never loaded."""
    files = sorted([Path(__file__), *SOURCES.rglob("*.[ch]")], key=lambda file: file.name)
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, files)))
    machine, kind = system.split("-")
    return f"kernels-{machine}-{digest.hexdigest()[:12]}{_SUFFIXES.get(kind, '')}"


def checksum_file(library: Path) -> Path:
    return library.with_name(f"{library.name}.sha256")


def checksum(library: Path) -> bytes:
    return hashlib.sha256(library.read_bytes()).hexdigest().encode()


def build(
    folder: Path, system: str, compiler: Sequence[str] = (), zig: Sequence[str] = ZIG
) -> Path:
    """Build the library in `folder`. `compiler` is a command with flags, to use in place of Zig."""
    compiler = compiler or (*_zig_for(system, zig), "-O3", "-g0")
    library = folder / library_name(system)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        objects = _compile(compiler, system, Path(scratch))
        linked = Path(scratch, library.name)
        subprocess.run([*compiler, "-shared", "-s", "-pthread", *objects, "-o", linked], check=True)
        machine = system.split("-")[0]
        for outdated in folder.glob(f"kernels-{machine}-*{library.suffix}*"):
            outdated.unlink()
        checksum_file(library).write_bytes(checksum(linked))
        linked.replace(library)
    return library


def lint() -> None:
    for system in TARGETS:
        with tempfile.TemporaryDirectory() as scratch:
            # The warnings need no optimiser, which would take most of the time.
            unoptimized = "-O0", "-fno-sanitize=undefined", "-Xclang", "-disable-llvm-passes"
            _compile((*_zig_for(system), *_WARNINGS, *unoptimized), system, Path(scratch))


def _zig_for(system: str, zig: Sequence[str] = ZIG) -> tuple[str, ...]:
    # Without a named processor, Zig would use every instruction of the one that builds.
    return *zig, "-target", TARGETS[system], "-mcpu=baseline"


def _compile(compiler: Sequence[str], system: str, folder: Path) -> list[Path]:
    units: dict[str, tuple[Path | str, ...]] = {"library": (SOURCES / "library.c",)}
    for name, flags in INSTRUCTION_SETS[system.split("-")[0]].items():
        units[name] = *flags, f"-DTABLE=kernels_{name}", SOURCES / "kernels.c"

    def compile_unit(name: str) -> Path:
        made = folder / f"{name}.o"
        subprocess.run([*compiler, *_FLAGS, "-c", *units[name], "-o", made], check=True)
        return made

    with ThreadPoolExecutor() as pool:
        return list(pool.map(compile_unit, units))


if __name__ == "__main__":
    if sys.argv[1:] == ["--lint"]:
        lint()
    else:
        print(build(HERE, *sys.argv[1:] or [this_system()]))
