"""Signals that end a process, put off until the run has been saved."""

import contextlib
import inspect
import signal
import threading
from collections.abc import Iterator, Sequence

TIME_OUT_SIGNALS = [getattr(signal, x) for x in ("SIGUSR1", "SIGUSR2") if hasattr(signal, x)]
"""With these a scheduler warns that a job's time is nearly up. Windows has neither."""


@contextlib.contextmanager
def deferred_signals(also: Sequence[int] = ()) -> Iterator[list[int]]:
    """Yield a list that fills when a signal comes, and act on the signal when the block ends.

    Ctrl-C then raises `KeyboardInterrupt`, and SIGTERM `SystemExit(143)`. A second Ctrl-C raises
    at once. A signal in `also` goes first to the handler that it had before, such as submitit's,
    which requeues the job. If it had none, it exits like SIGTERM.
    """
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        received.append(number)
        if number == signal.SIGINT and is_impatient(received):
            raise KeyboardInterrupt

    heeded = [number for number in also if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    can_listen = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, *heeded) if can_listen else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    for number in sorted(received, key=lambda number: number not in also):
        if number in also and callable(handler := previous.get(number)):
            handler(number, inspect.currentframe())
        else:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def is_impatient(received: list[int]) -> bool:
    """Tell whether a second Ctrl-C has asked to stop without saving."""
    return received.count(signal.SIGINT) > 1
