import shutil

from torchmatrix.execution.artifact_store import ArtifactStore
from torchmatrix.worker.protocol.store import Entry


def folder_with(place, text):
    (place / "weights").mkdir(parents=True)
    (place / "weights" / "a.bin").write_text(text)
    return place


def test_an_entry_lasts_until_its_last_holder_lets_go(tmp_path):
    store = ArtifactStore(tmp_path)
    store.hold("key")
    store.hold("key")
    store.entry("key").put(folder_with(tmp_path / "cell", "1"), ["weights/a.bin"], ["record"])
    store.release("key")
    assert store.entry("key").take(tmp_path / "other") == ["record"]
    assert not store.entry("another key").exists()
    store.release("key")
    assert not store.entry("key").exists()
    assert (tmp_path / "other" / "weights" / "a.bin").read_text() == "1"


def test_the_first_entry_stands_and_a_copy_cannot_change_it(tmp_path):
    entry = Entry(tmp_path / "store", "model.onnx", {"opset": 11})
    for text in "12":
        entry.put(folder_with(tmp_path / text, text), ["weights/a.bin"], text, shutil.copyfile)
    (tmp_path / "1" / "weights" / "a.bin").write_text("converted in place")
    assert (entry.record(), (entry.files / "weights" / "a.bin").read_text()) == ("1", "1")
    assert not Entry(tmp_path / "store", "model.onnx", {"opset": 12}).exists()


def test_an_entry_that_cannot_be_stored_whole_is_not_there(tmp_path):
    entry = Entry(tmp_path / "store")
    entry.put(folder_with(tmp_path / "cell", "1"), ["weights/a.bin", "gone.bin"], None)
    assert not entry.exists() and not list((tmp_path / "store").iterdir())
