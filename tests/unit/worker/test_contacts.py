import threading

import pytest

from torchmatrix.worker.dependencies.contacts import Contacts
from torchmatrix.worker.protocol.events import Events


@pytest.fixture
def contacts(tmp_path):
    contacts, events = Contacts(), Events(tmp_path)
    contacts.report_to(events)
    return contacts, lambda: [(read.kind, read.name) for read in events.written()]


@pytest.mark.parametrize(
    ("event", "arguments", "reads"),
    [
        ("socket.getaddrinfo", ("hub.example", 443), [("network", "hub.example")]),
        ("socket.getaddrinfo", ("localhost", 0), []),
        ("socket.connect", (None, "models.sock"), [("network", "a local socket")]),
        ("socket.sendmsg", (None, None), []),
        ("os.system", (b"cd /no/where && wget $URL",), [("network", "through wget")]),
        ("subprocess.Popen", ("git", ["git", "pull"]), [("network", "through git")]),
        ("subprocess.Popen", ("x", ["no-such-program", "s3://me:pw@bucket/x"]), [("network", "bucket")]),
        ("subprocess.Popen", ("x", ["/sdk/aarch64-linux-gnu-g++-13"]), [("compiler", "/sdk/aarch64-linux-gnu-g++-13")]),
        ("subprocess.Popen", ("ninja", ["ninja", "-v"]), [("compiler", "c++")]),
    ],
)
def test_what_counts(contacts, event, arguments, reads):
    watcher, sent = contacts
    watcher.audit(event, arguments)
    assert sent() == reads


def test_telemetry_is_a_thread_of_its_own_and_not_a_call_that_it_wraps(contacts):
    watcher, sent = contacts
    module = {"__name__": "library.telemetry", "audit": watcher.audit}
    exec(compile("def ask(host): audit('socket.getaddrinfo', (host,))", "telemetry.py", "exec"), module)
    thread = threading.Thread(target=module["ask"], args=["statistics.example"])
    thread.start()
    thread.join()
    module["ask"]("hub.example")
    assert sent() == [("telemetry", "statistics.example"), ("network", "hub.example")]
