"""A worker of the local engine. It runs the calls that it is sent, until the driver goes away."""

import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from packline.engines.base import attempt
from packline.engines.process import tune_process

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the driver too, which stops us
    tune_process()
    driver = Connection(int(sys.argv[1]))
    with suppress(EOFError, ConnectionError):
        while True:
            driver.send(attempt(*driver.recv()))
