"""A real sshd on loopback, with keys and a client configuration of its own."""

import contextlib
import getpass
import os
import shutil
import signal
import socket
import subprocess
import time

import psutil

PROGRAM = shutil.which("sshd", path=f"{os.defpath}:/usr/sbin:/usr/local/sbin")


class Sshd:
    def __init__(self, folder):
        self.folder = folder
        self.client_config, self.known_hosts, self.work = (
            folder / "config",
            folder / "known_hosts",
            folder / "it's $ work",
        )
        self.work.mkdir()
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            "PidFile none\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            # As a login script might.
            'ForceCommand printf "Welcome"; exec $SSH_ORIGINAL_COMMAND\n'
        )
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {(folder / 'host.pub').read_text()}")
        self.client_config.write_text(
            f"Host board\nHostName 127.0.0.1\nPort {self.port}\nUser {getpass.getuser()}\nIdentitiesOnly yes\n"
            f"IdentityFile {folder}/user\nUserKnownHostsFile {self.known_hosts}\n"
        )
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # noqa: PTH103  # as root it insists on this
        with (folder / "log").open("wb") as log:
            self._process = subprocess.Popen([PROGRAM, "-D", "-e", "-f", folder / "sshd_config"], stderr=log)
        while "listening" not in (folder / "log").read_text():
            assert self._process.poll() is None, (folder / "log").read_text()
            time.sleep(0.02)

    def target(self, **more):
        return {
            "name": "board",
            "ssh": "board",
            "ssh_config": str(self.client_config),
            "folder": str(self.work),
            **more,
        }

    @property
    def logins(self):
        return (self.folder / "log").read_text().count("Accepted publickey")

    def drop_connections(self):
        """Only sshd's own processes die. What they started must notice by itself."""
        for process in psutil.Process(self._process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.name().startswith("sshd"):
                    process.kill()

    def kill(self):
        if self._process.poll() is None:
            self._process.send_signal(signal.SIGSTOP)
            self.drop_connections()
            self._process.kill()
            self._process.wait()

    def leftovers(self):
        """Files and processes, after a moment in which a killed session may clean up."""
        for _ in range(200):
            running = [
                p.info for p in psutil.process_iter(["cmdline"]) if str(self.work) in " ".join(p.info["cmdline"] or ())
            ]
            if not (left := [*self.work.iterdir(), *running]):
                break
            time.sleep(0.05)
        return left
