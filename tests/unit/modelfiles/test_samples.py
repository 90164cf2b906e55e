import struct
import zlib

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


@pytest.mark.parametrize(("ink", "background"), [(0, 255), (255, 0)])
def test_a_drawing_on_nothing_gets_a_background_that_shows_it(tmp_path, ink, background):
    drawing = Image.new("RGBA", (2, 1), (ink, ink, ink, 0))
    drawing.putpixel((0, 0), (ink, ink, ink, 255))
    for mode in ("RGBA", "LA", "P"):
        (drawing.quantize() if mode == "P" else drawing.convert(mode)).save(tmp_path / "drawing.png")
        assert decode(tmp_path / "drawing.png")[IMAGE][0, :, 0].tolist() == [ink, background]


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_16_bit_grey_is_scaled_by_the_bits_that_it_uses(tmp_path, bits, suffix):
    Image.fromarray(np.array([[0, 2 ** (bits - 1), 2**bits - 1]], np.uint16)).save(tmp_path / f"scan.{suffix}")
    assert decode(tmp_path / f"scan.{suffix}")[IMAGE][0, :, 0].tolist() == [0, 128, 255]


def colour_png(values):
    """Pillow cannot write 16 bits a colour."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header, row = struct.pack(">IIBBBBB", len(values), 1, 16, 2, 0, 0, 0), np.repeat(values, 3).astype(">u2").tobytes()
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(b"\0" + row)) + chunk(b"IEND", b"")
    )


def test_an_image_that_would_be_black_is_read_or_refused(tmp_path):
    (tmp_path / "twelve.png").write_bytes(colour_png([0, 4095]))
    assert decode(tmp_path / "twelve.png")[IMAGE][0, :, 0].tolist() == [0, 255]
    (tmp_path / "eight.png").write_bytes(colour_png([0, 255]))
    Image.new("RGBA", (2, 2)).save(tmp_path / "clear.png")
    for name, words in (("eight.png", "only the low ones"), ("clear.png", "all of it is transparent")):
        with pytest.raises(UsageError, match=words):
            decode(tmp_path / name)


@pytest.mark.parametrize("flags", [{"input_shapes": ["1,8"]}, {}], ids=["typed", "in inputs()"])
@pytest.mark.parametrize(("sample", "words"), [("a.npy", r"has shape \(2, 9\)"), ("a.png", "no input has 1 or 3")])
def test_samples_that_do_not_fit_are_refused_before_any_environment(select, tmp_path, flags, sample, words):
    (tmp_path / "net.py").write_text("import torch\ndef build(): ...\ndef inputs(): return (torch.randn(1, 8),)")
    np.save(tmp_path / "a.npy", np.ones((2, 9)))
    Image.new("L", (2, 2)).save(tmp_path / "a.png")
    with pytest.raises(UsageError, match=words):
        select(model=["net.py"], samples=[sample], **flags)
