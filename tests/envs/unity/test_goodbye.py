"""Ctrl-C may come at any moment, and the game must still be told to quit."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import grpc
import pytest

from canter.envs.unity import server as module
from canter.envs.unity.messages import CLOSING
from canter.system.guard import Guard
from canter.system.signals import Interrupted


def call_until_goodbye(port, start):
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        start.wait()
        while (reply := channel.unary_unary(module._METHOD.decode())(b"step", 20)) != CLOSING:
            pass
    return reply


def hears_goodbye_after(interrupted):
    server, start, guard = module.Server(None), threading.Event(), Guard(None)
    with ThreadPoolExecutor(1) as pool, closing(server):
        game = pool.submit(call_until_goodbye, server.port, start)
        with suppress(Interrupted), guard.active(), guard.environment():
            interrupted(server, start)
            assert guard.signal_number is None
        start.set()
        return server.say_goodbye(10) and game.result(10) == CLOSING


def test_the_game_hears_goodbye_wherever_ctrl_c_cuts_an_exchange():
    lines_left = 0

    def trace(frame, event, _):
        nonlocal lines_left
        if frame.f_code.co_filename != module.__file__:
            return None
        if event == "line" and not (lines_left := lines_left - 1):
            signal.raise_signal(signal.SIGTERM)
        return trace

    def exchange(server, start):
        start.set()
        sys.settrace(trace)
        try:
            server.receive(10)
            server.answer(b"actions")
        finally:
            sys.settrace(None)

    for line in range(1, 100):
        lines_left = line
        assert hears_goodbye_after(exchange), line
        if lines_left > 0:
            break
    assert lines_left > 0 and line > 20


@pytest.mark.skipif(sys.platform == "win32", reason="It has no pthread_kill.")
def test_the_game_hears_goodbye_after_ctrl_c_during_the_wait():
    def wait(server, start):
        def press_then_call():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
            start.set()

        threading.Timer(0.02, press_then_call).start()
        server.receive(10)

    assert hears_goodbye_after(wait)
