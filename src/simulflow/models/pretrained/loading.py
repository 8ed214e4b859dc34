"""Loads a pretrained model's weights, and applies those of its fine-tuning.

A fine-tuned model directory holds only what was trained: all the weights, or for each matrix W the
two LoRA factors (Hu et al. 2022) that make it W + 2 B A.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from simulflow.base.ragged import Array
from simulflow.errors import require
from simulflow.models.pretrained.reference import PretrainedReference
from simulflow.models.pretrained.vocabulary import PretrainedVocabulary

LORA_A_SUFFIX, LORA_B_SUFFIX = ".lora_A.default.weight", ".lora_B.default.weight"
LORA_SCALE = 2
_EMBEDDING_KEY = "shared.weight"


def load_pretrained_network(
    vocabulary: PretrainedVocabulary,
    weights: Mapping[str, Array],
    dtype: torch.dtype | None = torch.float32,
) -> Any:
    """Return the transformers network in `dtype`, or with None in its checkpoint's dtype, with
    the fine-tuned `weights` applied."""
    class_suffix = "Seq2SeqLM" if vocabulary.config.is_encoder_decoder else "CausalLM"
    network, loading_info = vocabulary.reference.load_component(
        f"AutoModelFor{class_suffix}",
        dtype=dtype or "auto",
        attn_implementation="eager",
        output_loading_info=True,
    )
    missing_key = min(loading_info["missing_keys"], default="")
    name = vocabulary.reference.name
    require(not missing_key, f"{name} lacks weights for writing text: {missing_key}")
    replace_nonstandard_layers(network.requires_grad_(False))
    _apply_fine_tuning(network.get_parameter, weights)
    return network.eval()


def load_state_dict(
    reference: PretrainedReference, weights: Mapping[str, Array]
) -> dict[str, Tensor] | None:
    """Return an encoder-decoder's tensors with the fine-tuned `weights` applied, and without the
    tied copies of its embedding. None if its safetensors files lack the embedding or a decoder."""
    tensors: dict[str, Tensor] = {}
    for pattern in ("model.safetensors", "model-*-of-*.safetensors"):
        for path in reference.directory.glob(pattern):
            tensors |= load_file(path)
    if _EMBEDDING_KEY not in tensors or not any(key.startswith("decoder.") for key in tensors):
        return None
    embedding = tensors[_EMBEDDING_KEY]
    tensors = {
        key: tensor.float() if weights else tensor
        for key, tensor in tensors.items()
        if key == _EMBEDDING_KEY or not torch.equal(tensor, embedding)
    }
    _apply_fine_tuning(tensors.__getitem__, weights)
    return tensors


def _apply_fine_tuning(
    get_parameter: Callable[[str], Tensor], weights: Mapping[str, Array]
) -> None:
    """Overwrite the parameters in place. LoRA factors are merged in float32."""
    for name, array in weights.items():
        if name.endswith(LORA_A_SUFFIX):
            module = name.removesuffix(LORA_A_SUFFIX)
            factors = torch.tensor(weights[module + LORA_B_SUFFIX]), torch.tensor(array)
            weight = get_parameter(f"{module}.weight")
            weight.copy_(weight.float().addmm(*factors, alpha=LORA_SCALE))
        elif not name.endswith(LORA_B_SUFFIX):
            get_parameter(name).copy_(torch.tensor(array))


def replace_nonstandard_layers(network: nn.Module) -> None:
    """Replace GPT-2's transposed `Conv1D` by `Linear`, and an unfused GELU by torch's."""
    for name, module in list(network.named_modules()):
        if type(module).__name__ == "NewGELUActivation":
            network.set_submodule(name, nn.GELU("tanh"))
        elif type(module).__name__ == "Conv1D":
            linear = nn.Linear(1, 1)
            linear.weight = nn.Parameter(module.weight.T.contiguous(), requires_grad=False)
            linear.out_features, linear.in_features = linear.weight.shape
            linear.bias = module.bias
            network.set_submodule(name, linear)
