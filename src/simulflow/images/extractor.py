"""The features of a photo: a ResNet's pooled output for the four regions with the highest detector
confidence, in ascending order of area, and then for the whole photo.

Both checkpoints store their ResNet with timm's parameter names. These are converted for the ResNet
of `transformers`, so that neither timm nor torchvision is needed.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor

from simulflow.base.device import get_compute_dtype
from simulflow.base.hub import is_hub_name, resolve_snapshot
from simulflow.base.ragged import Array
from simulflow.errors import SimulflowError, require_extra
from simulflow.images.settings import VECTORS_PER_IMAGE, VisionSettings

with require_extra("vision"):
    import transformers

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_TIMM_KEY_PATTERN = r"(?:layer(\d)\.(\d+)\.)?(?:(conv|bn)(\d)|downsample\.(\d))\.(\w+)"
_MODULE_NAMES = {"conv": "convolution", "bn": "normalization"}


def _load_resnet_weights(model_directory: Path, key_prefix: str) -> dict[str, Tensor]:
    """Load the timm ResNet parameters under `key_prefix`, with the names of `transformers`."""
    weights = {}
    for key, weight in load_file(model_directory / "model.safetensors").items():
        if match := re.fullmatch(re.escape(key_prefix) + _TIMM_KEY_PATTERN, key):
            stage, block, module, layer, shortcut, parameter = match.groups()
            module = _MODULE_NAMES[module or ("conv", "bn")[int(shortcut)]]
            branch = "shortcut" if shortcut else f"layer.{int(layer) - 1}"
            parent = (
                f"encoder.stages.{int(stage) - 1}.layers.{block}.{branch}"
                if stage
                else "embedder.embedder"
            )
            weights[f"{parent}.{module}.{parameter}"] = weight
    return {key: weight for key, weight in weights.items() if "num_batches" not in key}


def _infer_resnet_config(weights: dict[str, Tensor]) -> Any:
    def count_convolutions(pattern: str) -> int:
        key_pattern = rf"encoder\.stages\.{pattern}\.convolution\.weight"
        return sum(bool(re.fullmatch(key_pattern, key)) for key in weights)

    last_layer = count_convolutions(r"0\.layers\.0\.layer\.\d") - 1
    options: dict[str, Any] = {
        "layer_type": "bottleneck" if last_layer == 2 else "basic",
        "hidden_sizes": [
            len(weights[f"encoder.stages.{stage}.layers.0.layer.{last_layer}.convolution.weight"])
            for stage in range(4)
        ],
        "depths": [count_convolutions(rf"{stage}\.layers\.\d+\.layer\.0") for stage in range(4)],
        "out_features": ["stage4"],
    }
    return transformers.ResNetConfig(**options)


class ImageFeatureExtractor:
    def __init__(self, settings: VisionSettings, device: torch.device) -> None:
        self.settings, self.device, self.dtype = settings, device, get_compute_dtype(device)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        classifier_directory, detector_directory = (
            resolve_snapshot(name) if is_hub_name(name) else Path(name)
            for name in (settings.classifier, settings.detector)
        )
        try:
            weights = _load_resnet_weights(classifier_directory, "")
            self.classifier: Any = transformers.ResNetModel(_infer_resnet_config(weights))
            self.classifier.load_state_dict(weights)
            weights = _load_resnet_weights(detector_directory, "model.backbone.conv_encoder.model.")
            stored_config = transformers.DetrConfig.get_config_dict(detector_directory)[0]
            config = transformers.DetrConfig(
                backbone_config=_infer_resnet_config(weights),
                id2label=stored_config["id2label"],
                num_queries=stored_config["num_queries"],
            )
            self.detector: Any = transformers.DetrForObjectDetection.from_pretrained(
                detector_directory, config=config
            )
            self.detector.model.backbone.model.load_state_dict(weights)
        except (OSError, KeyError, RuntimeError, ValueError) as error:
            raise SimulflowError(
                f"cannot open {settings.classifier} as a timm ResNet and {settings.detector} as a "
                f"DETR: {str(error).splitlines()[0]}"
            ) from None
        for network in (self.classifier, self.detector):
            network.eval().to(device, self.dtype, memory_format=torch.channels_last)

    @torch.inference_mode()
    def detect_regions(self, photos: Sequence[Image.Image]) -> Array:
        """Return boxes [photo, region, 4] as (left, top, right, bottom) in pixels."""
        output = self.detector(self._preprocess_images(photos, self.settings.detection_size))
        confidences = output.logits.float().softmax(-1)[..., :-1].amax(-1)  # Last class: no object.
        indices = confidences.topk(VECTORS_PER_IMAGE - 1).indices
        # A predicted box is (centre x, centre y, width, height), relative to the photo's size.
        boxes = output.pred_boxes.float().take_along_dim(indices[..., None], 1)
        boxes = boxes.take_along_dim(boxes[..., 2:].prod(-1).argsort()[..., None], 1).cpu().numpy()
        sizes = np.array([photo.size for photo in photos])[:, None]
        starts = np.floor((boxes[..., :2] - boxes[..., 2:] / 2) * sizes).clip(0, sizes - 1)
        stops = np.ceil((boxes[..., :2] + boxes[..., 2:] / 2) * sizes).clip(starts + 1, sizes)
        return np.concatenate([starts, stops], -1).astype(int)

    @torch.inference_mode()
    def extract_features(self, photos: Sequence[Image.Image]) -> Array:
        """Return float16 features [photo, VECTORS_PER_IMAGE, feature]."""
        regions = [
            photo.crop(box)
            for photo, boxes in zip(photos, self.detect_regions(photos).tolist(), strict=True)
            for box in boxes
        ]
        batches = (regions, self.settings.region_size), (photos, self.settings.image_size)
        features = [
            self.classifier(self._preprocess_images(images, size)).pooler_output.view(
                len(photos), len(images) // len(photos), -1
            )
            for images, size in batches
        ]
        return torch.cat(features, 1).half().cpu().numpy()

    def _preprocess_images(self, images: Sequence[Image.Image], size: int) -> Tensor:
        """Return normalised pixels [image, channel, size, size]."""
        resized = [image.resize((size, size), Image.Resampling.BICUBIC) for image in images]
        pixels = torch.from_numpy(np.array(resized)) / 255
        pixels = (pixels - torch.tensor(_IMAGENET_MEAN)) / torch.tensor(_IMAGENET_STD)
        return pixels.permute(0, 3, 1, 2).to(self.device, self.dtype)
