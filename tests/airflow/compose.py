"""Run what docker-compose.yml describes as plain processes, for want of a Docker engine.

Commands, settings, health checks and their order are the file's. Each container becomes a loopback address
and a folder, each port a free one, and the image this environment.
"""

import json
import os
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.processes import free_port, stop, wait_for
from tests.support import ROOT, need_program

_PORT = r"\b(5432|7077|808\d)\b"


def config(clone):
    """Compose's own reading of the file."""
    compose = need_program("docker-compose", "Compose, which `make test-slow` installs with micromamba")
    command = [compose, "config", "--format", "json"]
    return subprocess.run(command, cwd=clone, env={"HOME": str(clone)}, capture_output=True, text=True)


class Stack(ExitStack):
    def __init__(self, clone, scratch):
        super().__init__()
        described = config(clone).stdout
        self._clone, self._scratch, self._services = clone, scratch, json.loads(described)["services"]
        self._ports = {port: str(free_port()) for port in re.findall(_PORT, described)}
        numbers, self._running = iter(range(2, 255)), {}
        self._hosts = {
            name: [f"127.0.0.{next(numbers)}" for _ in range(service.get("deploy", {}).get("replicas", 1))]
            for name, service in self._services.items()
        }
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
        self._postgres = Path(need_program("initdb", "PostgreSQL", *debian)).parent

    def address(self, name):
        [port] = self._services[name]["ports"]
        return f"http://{self._hosts[name][0]}:{self._ports[str(port['target'])]}"

    def up(self):
        """Each service starts when those that it depends on are ready."""
        ready = set()

        def advance():
            for name, service in self._services.items():
                if name not in self._running and ready >= service.get("depends_on", {}).keys():
                    self._running[name] = [self._start(name, host) for host in self._hosts[name]]
            ready.update([name for name in self._running.keys() - ready if self._is_ready(name)])
            return ready == self._services.keys()

        wait_for("the services", advance, 480)

    def _is_ready(self, name):
        check = self._services[name].get("healthcheck")
        for host, process in zip(self._hosts[name], self._running[name], strict=True):
            assert process.poll() in (None, None if check else 0), (self._scratch / host / "log").read_text()
            if not check:
                return process.poll() == 0
            if subprocess.run(**self._call(name, host, check["test"][1:]), capture_output=True).returncode:
                return False
        return True

    def _start(self, name, host):
        (self._scratch / host).mkdir()
        log = self.enter_context((self._scratch / host / "log").open("w"))
        service = self._services[name]
        call = (
            self._call(name, host, service["command"]) if "build" in service else self._database(name, host)
        )
        self.callback(stop, process := psutil.Popen(**call, stdout=log, stderr=log))
        return process

    def _call(self, name, host, command):
        def moved(text):
            text = re.sub(_PORT, lambda port: self._ports[port[0]], text).replace("$$", "$")
            text = re.sub(r"localhost|0\.0\.0\.0", host, text)
            for other, hosts in self._hosts.items():
                text = re.sub(rf'(?<=[/@"]){other}(?=[:"])', hosts[0], text)
            return text.replace("/shared", str(self._clone))

        # A host's name is a whole argument only after a flag.
        words = [
            self._hosts[w][0] if flag == "--host" and w in self._hosts else moved(w)
            for flag, w in _pairs(command)
        ]
        image = {
            "PATH": os.pathsep.join(
                [str(Path(sys.executable).parent), str(self._postgres), os.environ["PATH"]]
            ),
            "HOME": str(self._scratch / host),
            "SPARK_LOCAL_IP": host,
            "SPARK_LOCAL_DIRS": str(self._scratch / host),
        } | {key: value for key, value in os.environ.items() if key.startswith("JAVA_")}
        if "AIRFLOW_HOME" in self._services[name].get("environment", {}):
            # Only Airflow, so that here Spark's workers start just as they do on a cluster.
            image["PYTHONPATH"] = str(ROOT / "tests" / "startup")
        settings = {key: moved(value) for key, value in self._services[name].get("environment", {}).items()}
        return {"args": words, "env": image | settings, "cwd": self._scratch / host}

    def _database(self, name, host):
        """What the postgres image does with its variables. The server refuses to run as root."""
        settings, folder = self._services[name]["environment"], Path(tempfile.mkdtemp())
        self.callback(shutil.rmtree, folder)
        (folder / "password").write_text(settings["POSTGRES_PASSWORD"])
        how = {"cwd": folder, "env": {"PATH": f"{self._postgres}:/usr/bin:/bin", "PGDATA": "data"}}
        if os.getuid() == 0:
            how["user"] = pwd.getpwnam("nobody").pw_uid
            os.chown(folder, how["user"], -1)
        user = ["--username", settings["POSTGRES_USER"], "--pwfile", "password", "--auth", "scram-sha-256"]
        subprocess.run(["initdb", "--no-sync", "--encoding", "UTF8", *user], **how, check=True)
        create = f"CREATE DATABASE {settings['POSTGRES_DB']}"
        subprocess.run(["postgres", "--single", "postgres"], input=create, text=True, **how, check=True)
        return {"args": ["postgres", "-F", "-h", host, "-p", self._ports["5432"], "-k", folder], **how}


def _pairs(command):
    return zip([None, *command], command, strict=False)
