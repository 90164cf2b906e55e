import numpy as np
import pytest
from PIL import Image

from torchmatrix.core.errors import UsageError
from torchmatrix.modelfiles.sample_files import decode
from torchmatrix.worker.protocol import IMAGE


def test_a_photo_is_turned_as_its_camera_meant(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save(tmp_path / "photo.jpg", exif=exif)
    assert decode(tmp_path / "photo.jpg")[IMAGE].shape == (8, 4, 3)


@pytest.mark.parametrize(
    "image", [Image.new("RGBA", (2, 2), (128,) * 4), Image.new("L", (2, 2), 128), Image.new("I;16", (2, 2), 2**15)]
)
def test_any_mode_becomes_rgb(tmp_path, image):
    image.save(tmp_path / "image.png")
    assert np.array_equal(decode(tmp_path / "image.png")[IMAGE], np.full((2, 2, 3), 128))


def test_arrays_arrive_in_a_form_that_torch_takes(tmp_path):
    np.savez(tmp_path / "a.npz", swapped=np.arange(3, dtype=">f4"), wide=np.arange(3, dtype="u2"))
    assert {name: array.dtype for name, array in decode(tmp_path / "a.npz").items()} == {"swapped": "=f4", "wide": "i8"}


def test_unreadable_samples_are_refused_before_the_run(select, tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], dtype=object))
    np.save(tmp_path / "words.npy", np.array(["a"]))
    (tmp_path / "pointer.jpg").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "empty").mkdir()
    for name, words in {
        "objects.npy": "objects",
        "words.npy": "<U1",
        "pointer.jpg": "LFS",
        "empty": "no image",
    }.items():
        with pytest.raises(UsageError, match=words):
            select(model=["resnet18"], samples=[name])


@pytest.mark.parametrize("text", ["", "~nobody-here/a.png"])
def test_a_path_that_names_nothing(select, tmp_path, text):
    Image.new("L", (2, 2)).save(tmp_path / "a.png")
    with pytest.raises(UsageError, match="--samples: "):
        select(model=["resnet18"], samples=[text])


def test_a_glob_in_the_home_folder(select, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Image.new("L", (2, 2)).save(tmp_path / "a.png")
    assert select(model=["resnet18"], samples=["~/*.png"]).models[0].samples == (tmp_path / "a.png",)
