"""Start and stop the child process that does a task's work. The child runs `packline.cli.stage`."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from airflow.providers.common.compat.sdk import AirflowException, AirflowFailException, AirflowSkipException

from packline.errors import printable

_SECONDS_TO_STOP = 3  # Airflow itself kills a task after five
_VERDICTS = {"retry": AirflowException, "fail": AirflowFailException, "skip": AirflowSkipException}


class Child:
    process: subprocess.Popen[str] | None = None
    is_killed = False
    report: str | None = None  # the location of the failure report, if the child wrote one

    def run(
        self, request: Mapping[str, Any], environment: Mapping[str, str], show: Callable[[str], None]
    ) -> dict[str, Any]:
        """Run the child on `request`, and return its result. `show` gets each line that the child prints."""
        with tempfile.TemporaryDirectory() as scratch:
            reply_file = Path(scratch) / "reply.json"
            # The child stays in the task's process group, since Airflow sends its signals to the group.
            with subprocess.Popen(
                [sys.executable, "-P", "-m", "packline.cli.stage", reply_file],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            ) as process:
                self.process = process
                assert process.stdin and process.stdout
                try:
                    with process.stdin:
                        json.dump(request, process.stdin, default=str)
                    for line in process.stdout:
                        show(printable(line.rstrip()))  # the JVM writes here too
                    process.wait()
                finally:
                    self.stop()  # a timeout raises here, and would otherwise leave the work running
            reply = json.loads(reply_file.read_text()) if reply_file.exists() else {}
        if self.is_killed and "handoff" not in reply:  # any error, such as a lost JVM, came from the kill
            raise AirflowException("The task was stopped. A rerun keeps the finished work.")
        if not reply:
            raise AirflowException(f"packline ended with status {process.returncode}. See the log.")
        if "verdict" in reply:
            self.report = reply.get("report")
            raise _VERDICTS[reply["verdict"]](reply["message"])
        return dict(reply["handoff"])

    def stop(self) -> None:
        """Stop the child process, together with its workers and its JVM."""
        if self.process is None or self.process.poll() is not None:
            return
        family: list[psutil.Process] = []
        with suppress(psutil.NoSuchProcess):
            child = psutil.Process(self.process.pid)
            family = [child, *child.children(recursive=True)]
            child.terminate()  # only the child can cancel a job on a Spark Connect server
            deadline = time.monotonic() + _SECONDS_TO_STOP
            while child.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.05)
            family += child.children(recursive=True)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
