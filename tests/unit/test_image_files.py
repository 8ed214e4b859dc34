"""Reading photos and precomputed image features."""

import tarfile
import zipfile

import numpy as np
import pytest

from simulflow import SimulflowError
from simulflow.images.photos import decode_photo, open_photos
from simulflow.images.table import read_feature_file
from tests.support.photos import draw_photo


def test_photos_are_read_from_directories_and_archives(tmp_path):
    files = {"all/a.png": draw_photo("red"), "all/x/b.png": b"1", "all/y/b.png": b"2"}
    with zipfile.ZipFile(tmp_path / "p.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
        archive.extractall(tmp_path / "p")
    with tarfile.open(tmp_path / "p.tar", "w") as archive:
        archive.add(tmp_path / "p/all", "all")
    for name in ("p", "p.zip", "p.tar"):
        with open_photos(tmp_path / name) as read_photo:
            assert (read_photo("A.PNG"), read_photo("y\\b.png"), read_photo("c.png")) == (
                files["all/a.png"],
                b"2",
                None,
            )
            assert read_photo("../p.zip") is None
            with pytest.raises(SimulflowError, match="could be"):
                read_photo("b.png")
    with pytest.raises(SimulflowError, match=r"the photo cut\.png is corrupt"):
        decode_photo("cut.png", draw_photo("red")[:90])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(3), "lines x size"),
        (np.zeros((3, 4, 8)), "lines x 5"),
        (np.array([[1], [np.nan]]), "row 2"),
        (np.array([{}]), "not a NumPy file"),
    ],
)
def test_invalid_feature_file_is_rejected(tmp_path, array, message):
    np.save(tmp_path / "f.npy", array)
    with pytest.raises(SimulflowError, match=message):
        read_feature_file(tmp_path / "f.npy")
