"""A worker of the local engine. It runs the calls that it is sent, until the driver goes away."""

import gc
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

from packline.engines.process import release_memory, tune_process
from packline.errors import PacklineError

# Each worker gets one core, so libraries must not start a thread for every core.
_ONE_THREAD = {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Worker:
    """The driver's end of a worker.

    A forked worker starts at once, and shares the driver's modules and tokenizer. Any other is a plain
    subprocess. One from multiprocessing would import the caller's script again, which runs an unguarded
    `packline.run(...)` twice and breaks inside an Airflow task.
    """

    def __init__(self, *, fork: bool) -> None:
        self.connection, theirs = Pipe()
        lifeline, self._lifeline = os.pipe()
        self._process: subprocess.Popen[bytes] | None = None
        with theirs:
            if not fork:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), str(lifeline)],
                    env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    pass_fds=[theirs.fileno(), lifeline],
                )
            self._pid = self._process.pid if self._process else self._fork(theirs, lifeline)
        os.close(lifeline)

    def _fork(self, theirs: Connection, lifeline: int) -> int:
        gc.freeze()  # otherwise a collection would write to every shared page
        if pid := os.fork():
            return pid
        try:
            os.close(self._lifeline)
            os.environ.update(_ONE_THREAD)  # in time for tokenizers. packline's NumPy calls use no threads
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            _serve(theirs, lifeline)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)  # the driver's own clean-up must not run here

    def kill(self) -> None:
        os.kill(self._pid, signal.SIGKILL)

    def close(self) -> None:
        """Wait for a killed worker to end."""
        if self._process:
            self._process.wait()
        else:
            os.waitpid(self._pid, 0)
        self.connection.close()
        os.close(self._lifeline)


def _serve(driver: Connection, lifeline: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver gets Ctrl-C too, and stops the workers
    threading.Thread(target=_end_with_driver, args=[lifeline], daemon=True).start()
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    last_step = ""
    for step, function, task in _calls(driver):
        if step != last_step:  # a new step allocates other sizes than the last one freed
            release_memory()
        last_step = step
        try:
            reply: tuple[object, Exception | None] = (function(task), None)
        except (PacklineError, OSError) as error:  # these are expected, so they need no traceback
            reply = (None, error)
        with suppress(ConnectionError):
            driver.send(reply)


def _calls(driver: Connection) -> Iterator[tuple[str, Callable[[Any], Any], Any]]:
    with suppress(EOFError, ConnectionError):
        while True:
            yield driver.recv()


def _end_with_driver(lifeline: int) -> NoReturn:
    """Exit when the driver ends. Nothing is written to this pipe, but it closes even on SIGKILL."""
    os.read(lifeline, 1)
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tune_process()
    _serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
