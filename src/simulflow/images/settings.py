"""The settings and file names of image feature extraction."""

from dataclasses import dataclass

from simulflow.base.settings import Settings
from simulflow.errors import require

FEATURES_FILENAME = "features.npy"
ROW_INDICES_FILENAME = "rows.safetensors"
IMAGE_STATISTICS_FILENAME = "images.json"
VECTORS_PER_IMAGE = 5  # Four regions in ascending order of area, then the whole image.


def is_feature_file(path: object) -> bool:
    """Whether `path` contains precomputed features rather than photo names."""
    return str(path).lower().endswith(".npy")


@dataclass(frozen=True)
class VisionSettings(Settings):
    # The ResNet that computes the features: a Hugging Face hub name or a directory.
    classifier: str = "timm/resnet50.a1_in1k"
    # The DETR model that detects the regions: a Hugging Face hub name or a directory.
    detector: str = "facebook/detr-resnet-50"
    image_size: int = 224  # The width and height of a whole photo for the classifier, in pixels.
    region_size: int = 224  # The width and height of a region for the classifier, in pixels.
    detection_size: int = 640  # The width and height of a photo for the detector, in pixels.

    def __post_init__(self) -> None:
        for name in ("image_size", "region_size", "detection_size"):
            size = getattr(self, name)
            require(32 <= size <= 2048, f"{name} must be from 32 to 2048, not {size}")
