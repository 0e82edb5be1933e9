"""A worker of the local engine. It runs the calls that it is sent, until the driver goes away."""

import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from packline.engines.process import tune_process
from packline.errors import PacklineError


def _end_with_driver(lifeline: int) -> None:
    """Exit when the driver ends. Nothing is written to this pipe, but it closes even on SIGKILL."""
    os.read(lifeline, 1)
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver gets Ctrl-C too, and stops the workers
    threading.Thread(target=_end_with_driver, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    tune_process()
    driver = Connection(int(sys.argv[1]))
    with suppress(EOFError, ConnectionError):
        while True:
            function, task = driver.recv()
            try:
                reply: tuple[object, Exception | None] = (function(task), None)
            except (PacklineError, OSError) as error:  # these are expected, so they need no traceback
                reply = (None, error)
            driver.send(reply)
