"""A real Redis that a test may freeze, kill and start again."""

import signal
from contextlib import ExitStack

import redis

from scripts.testbed.servers import free_port, running
from testkit.programs import require


class RedisServer:
    def __init__(self, folder, *arguments, program="redis-server", config=()):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, socket_timeout=10)
        self._command = [require(program), *config, "--port", self.port, "--bind", "127.0.0.1", "--dir", folder]
        self._command += ["--save", "", *arguments] if not config else arguments
        self._running = ExitStack()

    def start(self):
        self.process = self._running.enter_context(running(self._command, self.port)).process
        return self

    def stop(self):
        self.process.kill()
        self._running.close()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def keys(self, kind):
        return self.client.keys(f"warmfront:v1:{kind}:*")
