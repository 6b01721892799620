"""Ctrl-C ends a command at once, even while JAX compiles, and leaves no partial file."""

import contextlib
import os
import signal
import socket
import threading

from bmmjax._runtime.atomic_files import remove_unfinished_files

_SHOW_CURSOR = b"\x1b[?25h\n"  # a progress bar hides it


def _end_on_signal(wakeups: socket.socket, _sender: socket.socket, ending: list[int]) -> None:
    while (number := wakeups.recv(1)[0]) not in ending:
        pass
    remove_unfinished_files()
    with contextlib.suppress(OSError):
        if os.isatty(2):
            os.write(2, _SHOW_CURSOR)
    os._exit(128 + number)


def end_promptly() -> None:
    """Python runs handlers only between the main thread's steps, and one compilation is one long step.

    So the handlers do nothing, and a thread of its own hears of the signal through a socket.
    """
    wakeups, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno())
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # nohup and background jobs ignore some on purpose.
    ending = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    for number in ending:
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_end_on_signal, args=(wakeups, sender, ending), daemon=True).start()
