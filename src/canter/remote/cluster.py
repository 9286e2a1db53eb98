"""Joins a Ray cluster, or starts one that keeps to this machine."""

import importlib.util
import logging
import os
import signal
import socket
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from canter.errors import CanterError, missing_extra

LOOPBACK = "127.0.0.1"
_SECONDS_TO_CONNECT = 10.0


@contextmanager
def kept_to_this_machine() -> Iterator[None]:
    """Around the start of Ray's processes, which would otherwise listen on every interface, find
    their own address by way of an outside one, and report usage."""
    # Ray reads the second as "this machine only", on every system.
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with mock.patch.dict(os.environ, quiet):
        ray_constants, node_class = _private_parts()
        # With the dashboard and usage statistics off, Ray still starts the dashboard's process,
        # which asks the metadata services of three clouds. No setting stops that.
        with (
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            mock.patch.object(node_class, "start_api_server"),
            warnings.catch_warnings(),
        ):
            # JAX warns of any fork, but Ray's children at once become other programs.
            warnings.filterwarnings("ignore", "os.fork")
            yield


def _private_parts() -> tuple[Any, Any]:
    """Canter's only use of Ray's private modules. Without them, Ray is not started."""
    with suppress(ImportError):
        from ray._private import ray_constants
        from ray._private.node import Node

        if hasattr(ray_constants, "ENABLE_RAY_CLUSTER") and hasattr(Node, "start_api_server"):
            return ray_constants, Node
    raise CanterError(
        "Canter cannot keep this version of Ray from contacting other machines. Install the "
        'version that it supports. In a checkout of Canter, run: pip install ".[ray]"'
    )


@contextmanager
def connected(address: str, local_cpus: int) -> Iterator[Any]:
    """Yields the `ray` module. A connection that the user has made is used, and left open."""
    if importlib.util.find_spec("ray") is None:
        raise missing_extra("--ray", "ray")
    import ray

    if ray.is_initialized():
        if address not in ("auto", ray.get_runtime_context().gcs_address):
            raise CanterError(
                "This process is already connected to Ray. To use that, give ray='auto'."
            )
        yield ray
        return
    try:
        if address == "local":
            _start(ray, local_cpus)
        else:
            _join(ray, address)
        yield ray
    finally:
        ray.shutdown()


def _start(ray: Any, cpus: int) -> None:
    options: dict[str, Any] = {"logging_level": logging.ERROR, "include_dashboard": False}
    try:
        with kept_to_this_machine(), _blocking_hangups():
            ray.init("local", num_cpus=cpus, _node_ip_address=LOOPBACK, **options)
    except (OSError, RuntimeError) as error:  # Such as a token that cannot be read or written.
        raise CanterError(f"Cannot start Ray on this machine: {error}") from None


@contextmanager
def _blocking_hangups() -> Iterator[None]:
    """For the processes that start meanwhile. A terminal that closes signals them all, and they
    must outlive it for the runs to be saved. Ray does the same for Ctrl-C."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _join(ray: Any, address: str) -> None:
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        if address != "auto":
            if not place.port:
                raise ValueError("it has no port")
            # Ray itself would try for ten minutes.
            socket.create_connection((place.hostname, place.port), _SECONDS_TO_CONNECT).close()
        if place.hostname in (LOOPBACK, "localhost"):
            with kept_to_this_machine():
                ray.init(address, logging_level=logging.ERROR)
        else:
            ray.init(address, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError as error:
        raise CanterError(
            f"Cannot join the Ray cluster at {address}: {_about_token(error.message)}"
        ) from None
    except (OSError, ValueError, RuntimeError) as error:
        raise CanterError(
            f"Cannot join a Ray cluster at {address}: {error}. Give the HOST:PORT that `ray start "
            "--head` printed, auto on a machine that is in the cluster, or local to start one."
        ) from None


def _about_token(said: str) -> str:
    """The cause and the way out. `said` is Ray's own message, which names no place."""
    if os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
        return "it wants a token, but RAY_AUTH_MODE is disabled here. Unset that variable."
    if "RAY_AUTH_TOKEN_PATH is set" in said:
        return f"{said}. Put the head node's token in that file, or unset the variable."
    given = [name for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH") if os.environ.get(name)]
    place = "~/.ray/auth_token"
    if given:
        place = given[0] if given[0] == "RAY_AUTH_TOKEN" else os.environ[given[0]]
    remedy = f"Run `ray get-auth-token` on the head node, and put what it prints in {place} here."
    if "InvalidAuthToken" in said:
        return f"it refuses this machine's token. {remedy}"
    return (
        f"this machine has no token for it. {remedy} If the cluster was started with "
        "RAY_AUTH_MODE=disabled, set that here too."
    )
