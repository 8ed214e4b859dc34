"""A pretrained network behind the interface of the training loop."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from simulflow.base.ragged import Array
from simulflow.errors import require, require_extra
from simulflow.models.base import BaseNetwork
from simulflow.models.pretrained.loading import LORA_SCALE, load_pretrained_network
from simulflow.models.pretrained.vocabulary import PretrainedVocabulary
from simulflow.models.settings import Architecture


def pad_token_ids(
    rows: Sequence[Sequence[int]], device: torch.device, padding_id: int = 0
) -> Tensor:
    width = max(map(len, rows))
    return torch.tensor([[*row, *[padding_id] * (width - len(row))] for row in rows], device=device)


class PretrainedNetwork(BaseNetwork):
    uses_muon = False

    def __init__(
        self,
        vocabulary: PretrainedVocabulary,
        weights: Mapping[str, Array],
        lora: int,
        dropout: float,
    ) -> None:
        """`weights` come from an earlier fine-tuning, whose LoRA factors are trained further if the
        rank `lora` is positive."""
        super().__init__("pretrained", Architecture(family="pretrained"))
        factors = {name: w for name, w in weights.items() if lora and ".lora_" in name}
        self.frozen_weights = {name: w for name, w in weights.items() if name not in factors}
        self.vocabulary = vocabulary
        self.model = load_pretrained_network(vocabulary, self.frozen_weights)
        self.uses_global_rng = dropout > 0
        if lora:
            self._add_lora(lora, factors)
        else:
            self.model.requires_grad_(True)
            self.frozen_weights = {}
        for module in self.model.train().modules():
            for name in ("p", "dropout", "attention_dropout", "activation_dropout", "layerdrop"):
                if isinstance(getattr(module, name, None), float):
                    setattr(module, name, 0.0 if name == "layerdrop" else dropout)

    def get_stored_tensors(self) -> dict[str, Tensor]:
        trained = {n: w for n, w in self.model.named_parameters() if w.requires_grad}
        return {n: torch.tensor(w) for n, w in self.frozen_weights.items()} | trained

    def cast(self, dtype: torch.dtype) -> None:
        cast_weights(self.model, dtype)

    def compute_logits(
        self, sources: Sequence[list[int]], targets: Sequence[list[int]]
    ) -> tuple[Tensor, Tensor]:
        """Return the logits [N, V] and the native labels [N] of all target tokens of the pairs."""
        vocabulary, template, device = self.vocabulary, self.vocabulary.template, self.model.device
        prompts = [
            template.prefix_ids + vocabulary.to_native_source(s, True) + template.suffix_ids
            for s in sources
        ]
        outputs = [vocabulary.to_native_target(target) for target in targets]
        inputs = {}
        if template.decoder_start_ids:
            inputs["input_ids"] = pad_token_ids(prompts, device)
            inputs["attention_mask"] = pad_token_ids([[1] * len(row) for row in prompts], device)
            prompts = [template.decoder_start_ids] * len(prompts)
        rows = [prompt + output for prompt, output in zip(prompts, outputs, strict=True)]
        key = "decoder_input_ids" if template.decoder_start_ids else "input_ids"
        inputs[key] = pad_token_ids(rows, device)
        logits = self.model(**inputs, use_cache=False).logits
        indices = [
            row_index * logits.shape[1] + position
            for row_index, (prompt, row) in enumerate(zip(prompts, rows, strict=True))
            for position in range(len(prompt) - 1, len(row))
        ]
        labels = [token for output in outputs for token in (*output, template.stop_ids[0])]
        target_logits = logits.flatten(0, 1).index_select(0, torch.tensor(indices, device=device))
        return target_logits, torch.tensor(labels, device=device)

    def _add_lora(self, rank: int, factors: Mapping[str, Array]) -> None:
        with require_extra("huggingface"):
            from peft import LoraConfig, inject_adapter_in_model

        settings = LoraConfig(r=rank, lora_alpha=LORA_SCALE * rank, target_modules="all-linear")
        inject_adapter_in_model(settings, self.model)
        for name, array in factors.items():
            weight, stored_rank = self.model.get_parameter(name), min(array.shape)
            require(
                stored_rank == rank,
                f"the model to start from has lora: {stored_rank}, and not {rank}",
            )
            weight.detach().copy_(torch.tensor(array))


def cast_weights(network: nn.Module, dtype: torch.dtype) -> None:
    """Cast parameters and position tables. Buffers of fewer dimensions, such as the frequencies
    of rotary positions, keep their precision."""
    tables = (b for b in network.buffers() if b.is_floating_point() and b.ndim == 2)
    for weight in (*network.parameters(), *tables):
        weight.data = weight.data.to(dtype)
