"""Importing synthetic fairseq checkpoints, which needs no fairseq."""

import pickle
from argparse import Namespace
from pathlib import Path

import pytest
import torch

import simulflow
from simulflow.models.fairseq.checkpoint import import_checkpoint, read_checkpoint
from simulflow.models.fairseq.vocabulary import FairseqVocabulary
from tests.support.cli import invoke_cli
from tests.support.files import write_lines


def save_identity_checkpoint(path, vocabulary_size):
    weights = {}
    for side, attentions in (("encoder", ["self"]), ("decoder", ["self", "encoder"])):
        weights[f"{side}.embed_tokens.weight"] = torch.eye(vocabulary_size, 8)
        matrices, norms = ["fc1", "fc2"], ["final_layer_norm"]
        for attention in attentions:
            matrices += [f"{attention}_attn.{part}_proj" for part in ("q", "k", "v", "out")]
            norms.append(f"{attention}_attn_layer_norm")
        for name in matrices + norms:
            weight = torch.eye(8) if name in matrices else torch.ones(8)
            weights[f"{side}.layers.0.{name}.weight"] = weight
            weights[f"{side}.layers.0.{name}.bias"] = torch.zeros(8)
    torch.save({"model": weights, "args": Namespace(arch="transformer")}, path)


def test_fastbpe_codes_segment_words_like_fastbpe(tmp_path):
    symbols = ["to@@", "t@@", "o@@", "t", "ot", "to"]
    save_identity_checkpoint(tmp_path / "model.pt", 4 + len(symbols))
    dictionary_path = write_lines(tmp_path / "dict", *(f"{symbol} 1" for symbol in symbols))
    inputs = tmp_path / "model.pt", [dictionary_path]
    codes_path = write_lines(tmp_path / "codes", "t o 9", "t o t")
    with pytest.raises(simulflow.SimulflowError, match="codes, line 2: expected two symbols"):
        import_checkpoint(*inputs, bpe_codes_path=codes_path)
    write_lines(codes_path, "o t</w> 90", "t o 70", "t o</w> 50", "")
    import_checkpoint(*inputs, bpe_codes_path=codes_path).save(tmp_path / "model")
    vocabulary = FairseqVocabulary.load(tmp_path / "model")
    token_ids = vocabulary.encode(["tot", "toto"])
    assert [vocabulary.tokens[token_id] for token_id in token_ids] == ["t@@", "ot", "to@@", "to"]
    assert vocabulary.decode(token_ids) == ["tot", "toto"]
    translator = simulflow.load(tmp_path / "model", runtime="torch")
    assert len(list(translator.translate_lines(["tot toto"]))) == 1


class TouchOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("is_zipped", [True, False])
def test_import_executes_no_pickled_code(tmp_path, is_zipped):
    marker_path, output_directory = tmp_path / "marker", tmp_path / "model"
    payload = TouchOnUnpickle(marker_path)
    state = {"model": {"w": torch.ones(2)}, "args": Namespace(arch="lstm"), "extra": payload}
    torch.save(state, tmp_path / "lstm.pt", _use_new_zipfile_serialization=is_zipped)
    weights, settings = read_checkpoint(tmp_path / "lstm.pt")
    assert weights["w"].tolist() == [1, 1] and settings == {"arch": "lstm"}
    (tmp_path / "pickle.pt").write_bytes(pickle.dumps(payload))
    arguments = write_lines(tmp_path / "dict", "a 1"), "-o", output_directory
    for filename, message in (
        ("lstm.pt", "not a standard transformer"),
        ("pickle.pt", "not a fairseq checkpoint"),
    ):
        result = invoke_cli("import-fairseq", tmp_path / filename, *arguments, ok=False)
        assert message in result.err
    assert not marker_path.exists() and not output_directory.exists()
