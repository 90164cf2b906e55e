import gc
import weakref

import pytest

from torchmatrix.worker.dependencies.reads import Watcher
from torchmatrix.worker.protocol.events import Events


@pytest.mark.parametrize("libraries_too", [True, False])
def test_watching_delays_no_destructor(tmp_path, libraries_too):
    watcher = Watcher(Events(tmp_path), [], [str(tmp_path)])
    watcher.libraries_too = libraries_too

    def write_a_package():
        package = set()
        watcher.access("file", "Manifest.json")
        watcher.access("folder", tmp_path)
        watcher.audit("os.system", ("true",))
        return weakref.ref(package)

    gc.disable()
    try:
        assert write_a_package()() is None
    finally:
        gc.enable()
