"""A kind of target that torchmatrix does not have: the runtime runs on this machine, with a home folder of its own."""

import platform

from torchmatrix.config.backends import WORKER
from torchmatrix.environments.platforms import Platform
from torchmatrix.targets.connection import Connection
from torchmatrix.targets.remote import RemoteTransport
from torchmatrix.targets.remote_target import LocalPath, RemoteTarget


class HomeTarget(RemoteTarget):
    KEY = "home"

    home: LocalPath


class HomeTransport(RemoteTransport[HomeTarget]):
    TARGET = HomeTarget

    def platform(self):
        return Platform("Linux", platform.machine(), platform.libc_ver()[1])

    def describe(self):
        return {"home": self.target.home.name}

    def start(self, cell, threads, folder, held):
        runtime, python = self.provide_runtime(cell, held, self._tools.interpreters.obtain)
        variables = self.runtime_variables(cell, threads) | {"PYTHONPATH": str(runtime), "HOME": str(self.target.home)}
        server = [WORKER / "__main__.py", "remote_server", cell.backend.file, "fork", folder / "cell"]
        return Connection([python.path, "-BS", *server], variables, folder / "server.log")
