"""Spark's own servers on loopback: a standalone master with two workers, and Spark Connect."""

import json
import os
import socket
import sys
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.processes import free_port, stop, wait_for
from tests.support import need_spark, python_of

TOKEN = "connect-token-0123456789"


def oldest_spark():
    """A PYTHONPATH that puts the oldest PySpark in front of the environment's own."""
    overlay = python_of("oldest-spark").parent.parent / "files"
    return os.pathsep.join(filter(None, [str(overlay), os.environ.get("PYTHONPATH")]))


def _start(servers, folder, name, program, *arguments, host="127.0.0.1"):
    import pyspark

    home = Path(pyspark.__file__).parent
    environment = os.environ | {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": host,
        "SPARK_LOCAL_DIRS": str(folder),
        "SPARK_DAEMON_JAVA_OPTS": "-Dspark.master.rest.enabled=false",
        "PYSPARK_PYTHON": sys.executable,
    }
    log = servers.enter_context((folder / f"{name}.log").open("w"))
    command = [home / "bin" / program, *map(str, arguments)]
    servers.callback(
        stop, server := psutil.Popen(command, env=environment, stdout=log, stderr=log, cwd=folder)
    )
    return server


@contextmanager
def standalone(folder):
    """Gives the master's address. Spark only speculates on another host, so each worker has its own."""
    need_spark()
    port, page = free_port(), free_port()
    master, direct = f"spark://127.0.0.1:{port}", urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with ExitStack() as servers:
        flags = ["--host", "127.0.0.1", "--port", port, "--webui-port", page]
        _start(servers, folder, "master", "spark-class", "org.apache.spark.deploy.master.Master", *flags)
        wait_for("the master", lambda: direct.open(f"http://127.0.0.1:{page}/json/").read(), 120)
        for host in ("127.0.0.2", "127.0.0.3"):
            flags = [
                "--host",
                host,
                "--webui-port",
                0,
                "--cores",
                1,
                "--memory",
                "1g",
                "--work-dir",
                folder / host,
            ]
            worker = "org.apache.spark.deploy.worker.Worker"
            _start(servers, folder, host, "spark-class", worker, *flags, master, host=host)
        wait_for(
            "two workers",
            lambda: json.load(direct.open(f"http://127.0.0.1:{page}/json/"))["aliveworkers"] == 2,
            120,
        )
        yield master


@contextmanager
def connect_server(folder):
    """Gives its address, with the token that it asks for."""
    need_spark()
    port = free_port()
    conf = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.connect.authenticate.token": TOKEN,
        "spark.driver.host": "127.0.0.1",
        "spark.sql.shuffle.partitions": 4,
        "spark.ui.enabled": "false",
    }
    flags = [
        "--master",
        "local[2]",
        *(f for key, value in conf.items() for f in ("--conf", f"{key}={value}")),
    ]
    with ExitStack() as servers:
        main = "org.apache.spark.sql.connect.service.SparkConnectServer"
        _start(servers, folder, "connect", "spark-submit", "--class", main, *flags, "spark-internal")
        wait_for("Spark Connect", lambda: socket.create_connection(("127.0.0.1", port)).close() is None, 120)
        yield f"sc://localhost:{port}/;token={TOKEN}"
