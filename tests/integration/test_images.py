"""Multimodal models, and feature extraction with the default vision models."""

import random

import numpy as np
import pytest

import simulflow
from simulflow.base.device import choose_device
from simulflow.images.photos import decode_photo
from simulflow.images.settings import VisionSettings
from simulflow.models.settings import Architecture
from simulflow.models.vocabulary import Vocabulary
from simulflow.training.examples import Examples
from simulflow.training.loop import TrainingRun, train_model
from simulflow.training.settings import TrainingSettings
from tests.support.cli import invoke_cli
from tests.support.corpora import ENGLISH_NUMBERS, GERMAN_NUMBERS
from tests.support.files import write_lines
from tests.support.photos import draw_photo
from tests.support.requirements import needs_hub

SENSES = ["bench", "bank"]


def generate_ambiguous_pairs(count, seed, vector_index):
    """Return pairs and image features. Only `vector_index` determines the sense of "Bank"."""
    rng, features = random.Random(seed), np.random.default_rng(seed).normal(size=(count, 5, 16))
    pairs = []
    for row in range(count):
        numbers, sense = rng.sample(range(10), 2), rng.randrange(2)
        features[row, vector_index, :4] += 4 * (2 * sense - 1)
        source = ["Bank", *(GERMAN_NUMBERS[number] for number in numbers)]
        target = [SENSES[sense], *(ENGLISH_NUMBERS[number] for number in numbers)]
        pairs.append((" ".join(source), " ".join(target), [(0, 0), (1, 1), (2, 2)]))
    return pairs, features.astype(np.float16)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "image_mode", "vector_index"),
    [
        ("lstm", None, 4),
        ("lstm", "first", 4),
        ("lstm", "last", 4),
        ("lstm", "regions", 1),
        ("lstm", "threads", 1),
        ("transformer", "first", 4),
    ],
)
def test_only_the_matching_image_disambiguates_a_word(tmp_path, family, image_mode, vector_index):
    pairs, features = generate_ambiguous_pairs(1500, 0, vector_index)
    vocabulary = Vocabulary.train((text for pair in pairs for text in pair[:2]), 1000)
    (tmp_path / "vocabulary").write_bytes(vocabulary.sentencepiece_bytes)
    Examples.from_pairs(pairs, vocabulary, np.arange(len(pairs))).save(tmp_path / "examples")
    np.save(tmp_path / "features.npy", features)
    kind, layer_count = ("autoregressive", 2) if family == "lstm" else ("levt", 1)
    run = TrainingRun(
        kind,
        Architecture(32, 2, 64, layer_count, layer_count, family, image_mode),
        TrainingSettings(steps=150, batch_pieces=300, dropout=0, prefix_share=0.3),
        vocabulary_path=tmp_path / "vocabulary",
        example_paths=(tmp_path / "examples",),
        start_from=None,
        output_directory=tmp_path / "model",
        checkpoint_directory=tmp_path / "checkpoints",
        image_features_path=image_mode and tmp_path / "features.npy",
    )
    train_model(run, choose_device("auto", 1))

    pairs, features = generate_ambiguous_pairs(100, 1, vector_index)
    sources, targets, _ = zip(*pairs, strict=True)
    translator = simulflow.load(run.output_directory)
    outputs = [trace.final for trace in translator.generate_traces(sources, images=features)]
    mismatched_outputs = list(translator.translate_lines(sources, features[::-1]))
    for output, target in zip(mismatched_outputs, targets, strict=True):
        assert output.split()[1:] == target.split()[1:]
    correct_count = sum(map(str.__eq__, outputs, targets))
    assert correct_count >= 95 if image_mode else correct_count < 70
    assert sum(map(str.__eq__, mismatched_outputs, targets)) < 70
    assert translator.stream().push(sources[0], last=True).split()[0] in SENSES
    if kind == "levt":  # The first update already depends on the image.
        translator = simulflow.load(run.output_directory, confidence=0)
        traces = translator.generate_traces(sources, images=features)
        assert sum(trace.outputs[0].split()[0] == trace.final.split()[0] for trace in traces) >= 95


@needs_hub
def test_command_extracts_features_caches_them_and_counts_missing_photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for colour in ("red", "blue"):
        (tmp_path / f"photos/{colour}.png").write_bytes(draw_photo(colour))
    names = write_lines(tmp_path / "names", "red.png", "missing.png", "", "blue.png\r", "red.png")
    sizes = [f"--set={name}_size=64" for name in ("detection", "region", "image")]
    command = "image-features", "photos", names, "-o", "features.npy", *sizes
    assert "3 of 5 lines have a photo" in invoke_cli(*command, cwd=tmp_path).err
    features = np.load(tmp_path / "features.npy")
    assert features.shape == (5, 5, 2048) and features.any((1, 2)).tolist() == [1, 0, 0, 1, 1]
    assert (features[0] == features[4]).all() and (features[0] != features[3]).any()
    mtimes = {path: path.stat().st_mtime_ns for path in tmp_path.glob("resources/image-cache/*")}
    (tmp_path / "photos/missing.png").write_bytes(b"not a photo")
    assert "missing.png is corrupt" in invoke_cli(*command, cwd=tmp_path, ok=False).err
    (tmp_path / "photos/missing.png").unlink()
    invoke_cli(*command, cwd=tmp_path)
    assert len(mtimes) == 2 and mtimes == {path: path.stat().st_mtime_ns for path in mtimes}


@needs_hub
def test_detector_finds_object_and_sorts_regions_by_area():
    from simulflow.images.extractor import ImageFeatureExtractor

    extractor = ImageFeatureExtractor(VisionSettings(), choose_device("auto", 1))
    image = decode_photo("", draw_photo("red")).resize((960, 640))
    boxes = extractor.detect_regions([image])[0]
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], 1)
    assert (np.diff(areas) > -0.05 * areas[1:]).all()
    assert min(np.abs(box - (100, 100, 510, 510)).max() for box in boxes) < 60
