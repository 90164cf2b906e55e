"""Data sets as people save them."""

import numpy as np
import pytest
from PIL import Image

from torchmatrix.core.errors import UsageError
from torchmatrix.modelfiles.data_sets import read_data_set

ROWS = np.arange(24.0).reshape(4, 2, 3)


def images(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2)).save(folder / name, "PNG")
    return folder


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("rows", [ROWS, np.asfortranarray(ROWS), ROWS.astype(">f8")])
def test_arrays_give_their_rows_and_then_their_label(tmp_path, save, rows):
    save(tmp_path / "data.npz", Labels=np.arange(4.0), x=rows)
    read = list(read_data_set(tmp_path / "data.npz").rows())
    assert np.array_equal([row for row, _ in read], ROWS)
    assert [label.item() for _, label in read] == [0, 1, 2, 3]


def test_classes_take_turns_and_hidden_files_are_no_class(tmp_path):
    data = read_data_set(images(tmp_path, "dog/1.JPG", "cat/1.png", "cat/more/2.png", ".cache/1.png", "cat/._1.png"))
    assert [int(label) for _, label in data.rows()] == [0, 1, 0]
    (tmp_path / "bird").mkdir()
    stamps = [data.stamp, read_data_set(tmp_path).stamp, read_data_set(images(tmp_path, "dog/2.png")).stamp]
    assert len(set(stamps)) == 3


def test_what_is_left_out_is_counted_and_a_dead_class_is_refused(tmp_path):
    before = read_data_set(images(tmp_path, "cat/1.png", "cat/labels.json", "dog/1.png"))
    (tmp_path / "cat" / "2.png").symlink_to("gone")
    data = read_data_set(images(tmp_path, "dog/2.avif", "dog/3.AVIF"))
    assert (before.left_out, data.left_out, data.count) == ((), ((".avif", 2), ("dead link", 1)), 2)
    assert data.stamp != before.stamp
    (tmp_path / "bird").symlink_to("gone")
    with pytest.raises(UsageError, match="bird is a dead link"):
        read_data_set(tmp_path)


@pytest.mark.parametrize(
    ("classes", "labels", "ordered"),
    [(None, [0, 1], 2), (["dog", "bird", "cat"], [2, 0], 3), ({"cat": 281, "dog": 207}, [281, 207], None)],
)
def test_named_classes_give_the_folders_their_numbers(tmp_path, classes, labels, ordered):
    data = read_data_set(images(tmp_path, "cat/1.png", "dog/1.png"), classes)
    assert ([int(label) for _, label in data.rows()], data.ordered_classes) == (labels, ordered)
    with pytest.raises(UsageError, match="dog is not under `classes`"):
        read_data_set(tmp_path, ["cat"])


@pytest.mark.parametrize(
    ("names", "said"),
    [
        (["cat/1.png", "2.png"], "no class's subfolder"),
        (["2/a.png", "10/a.png"], "leading zeros"),
        ([], "has no image"),
    ],
)
def test_a_folder_whose_classes_are_unclear_is_refused(tmp_path, names, said):
    with pytest.raises(UsageError, match=said):
        read_data_set(images(tmp_path, *names))


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"x": ROWS, "labels": np.arange(3)}, "x has 4, labels has 3"),
        ({"x": ROWS, "labels": np.array(list("abcd"))}, "Give classes as their numbers"),
        ({"labels": np.arange(3)}, "It needs inputs"),
    ],
)
def test_arrays_that_do_not_line_up_are_refused(tmp_path, arrays, said):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(UsageError, match=said):
        read_data_set(tmp_path / "data.npz")
