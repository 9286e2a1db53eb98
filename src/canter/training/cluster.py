"""Joins a Ray cluster, or starts one that keeps to this machine."""

import importlib.util
import logging
import os
import socket
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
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
        from ray._private import node, ray_constants

        # With the dashboard and usage statistics off, Ray still starts the dashboard's process,
        # which asks the metadata services of three clouds. No setting stops that.
        with (
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            mock.patch.object(node.Node, "start_api_server"),
            warnings.catch_warnings(),
        ):
            # JAX warns of any fork, but Ray's children at once become other programs.
            warnings.filterwarnings("ignore", "os.fork")
            yield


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
    options: dict[str, Any] = {"logging_level": logging.ERROR, "include_dashboard": False}
    try:
        if address == "local":
            with kept_to_this_machine():
                ray.init("local", num_cpus=local_cpus, _node_ip_address=LOOPBACK, **options)
        else:
            _join(ray, address)
        yield ray
    finally:
        ray.shutdown()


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
    except (OSError, ValueError, RuntimeError) as error:
        raise CanterError(
            f"Cannot join a Ray cluster at {address}: {error}. Give the HOST:PORT that `ray start "
            "--head` printed, auto on a machine that is in the cluster, or local to start one."
        ) from None
