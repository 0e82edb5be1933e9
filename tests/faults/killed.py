"""`python killed.py PHASE STEP ARGUMENTS…` runs packline, and kills itself at that step of that phase.

A phase ends with the line that its stage logs. A step is a change to the disk, or a request to S3. If it is
never reached, this prints how many steps each phase had.
"""

import json
import logging
import os
import signal
import sys

from packline.cli import main

point, steps = (int(sys.argv[1]), int(sys.argv[2])), [0]


class Phases(logging.Handler):
    def emit(self, record):
        if " reused, " in record.getMessage():
            steps.append(0)


def step(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if is_write or event in ("os.rename", "os.mkdir", "os.remove", "os.rmdir", "http.client.send"):
        if (len(steps) - 1, steps[-1]) == point:
            os.kill(os.getpid(), signal.SIGKILL)
        steps[-1] += 1


sys.dont_write_bytecode = True
logging.getLogger("packline").addHandler(Phases())
sys.addaudithook(step)
status = main(sys.argv[3:])
print(json.dumps(steps))
sys.exit(status)
