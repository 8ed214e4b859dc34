"""Inference for fairseq's `transformer` and `levenshtein_transformer`.

The weights keep fairseq's names. Only the embedding rows of the four special tokens are reordered.

Shapes: B sentences, T target tokens, S source tokens, W width.
"""

import math
from collections.abc import Callable, Sequence
from itertools import chain

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from simulflow.models.attention import AttentionMask, attend_fused
from simulflow.models.base import BaseNetwork, PastCache
from simulflow.models.blocks import compute_attention_weights
from simulflow.models.fairseq.layout import DELETION_HEAD_KEY
from simulflow.models.kinds import KINDS
from simulflow.models.model import Model
from simulflow.models.settings import BOS, EOS, MAX_RELATIVE_DISTANCE, PAD, UNKNOWN
from simulflow.models.transformer import create_self_attention_mask

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "swish": functional.silu,
}
# The decoder passes of one refinement round, in the order of `early_exit`.
DELETION_PASS, PLACEHOLDER_PASS, TOKEN_PASS = range(3)
MAX_DRAFT_LENGTH = 1000  # In tokens. fairseq fails on a draft that exceeds its position embeddings.


class FairseqNetwork(BaseNetwork):
    def __init__(self, model: Model, device: torch.device) -> None:
        super().__init__(model.kind, model.architecture)
        self.weights = {
            name: torch.from_numpy(weight).to(device) for name, weight in model.weights.items()
        }
        self.details, self.device = model.details, device
        self.embedding = self.weights["decoder.output_projection.weight"]
        self.is_levenshtein = KINDS[model.kind].has_placeholders

    def get_memory_length(self, source_length: int) -> int:
        return source_length + self.is_levenshtein  # Its source begins with BOS.

    def encode(self, source: Tensor, images: Tensor | None = None) -> list[Tensor]:
        """A Levenshtein Transformer's memory is just the encoder's states [B, S, W], since each of
        its passes may have separate decoder layers."""
        source = functional.pad(source, (int(self.is_levenshtein), 0), value=BOS)
        states = self._embed_tokens("encoder", source)
        mask = create_self_attention_mask(source, is_causal=False)
        for index in range(self.architecture.encoder_layers):
            states = self._apply_layer(f"encoder.layers.{index}", states, mask)[0]
        states = self._apply_norm("encoder.layer_norm", states)
        if self.is_levenshtein:
            return [states]
        return [
            self._project_keys_values(f"decoder.layers.{index}.encoder_attn", states)
            for index in range(self.architecture.decoder_layers)
        ]

    def decode(
        self,
        target: Tensor,
        memory: Sequence[Tensor],
        memory_lengths: Tensor,
        past: PastCache | None = None,
        lower_memory_lengths: Tensor | None = None,
        attention: list[Tensor] | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        assert past, "a fairseq network only decodes incrementally, and needs `past`"
        past_length, past_starts = past[0][0].shape[1], past[1]
        self_mask = create_self_attention_mask(target, True, past_length, past_starts)
        cross_mask = AttentionMask(memory_lengths.expand_as(target), memory[0].shape[1])
        # fairseq's decoder starts from EOS instead of BOS.
        is_start = (target == BOS) & (past_starts == past_length)[:, None]
        target = target.masked_fill(is_start, EOS)
        states, cache = self._embed_tokens("decoder", target, past_length - past_starts), []
        for index, layer_memory in enumerate(memory):
            source = layer_memory, cross_mask
            states, keys_values = self._apply_layer(
                f"decoder.layers.{index}", states, self_mask, past[0][index], source, attention
            )
            cache.append(keys_values)
        return self._apply_norm("decoder.layer_norm", states), cache

    def project_to_vocabulary(self, states: Tensor) -> Tensor:
        return states @ self.embedding.T

    def refine_drafts(
        self, memories: Sequence[Tensor], drafts: Sequence[list[int]], eos_penalty: float
    ) -> list[list[int]]:
        """Run one round of a Levenshtein Transformer: delete, insert placeholders, and fill them.

        Args:
            memories: Each sentence's memory, [S, 1, W].
            drafts: Each sentence's token ids, with no BOS or EOS. UNKNOWN is the placeholder.
            eos_penalty: Subtracted from the logit of inserting no placeholder, as in fairseq.

        Returns:
            The new drafts.
        """
        memory = pad_sequence(list(memories), batch_first=True)[:, :, 0]
        memory_lengths = list(map(len, memories))
        rows = [[BOS, *draft, EOS] for draft in drafts]

        states = self._run_pass(DELETION_PASS, rows, memory, memory_lengths)
        deletions = (states @ self.weights[DELETION_HEAD_KEY].T).argmax(-1).tolist()
        rows = [
            [
                token_id
                for token_id, is_deleted in zip(row, row_deletions, strict=False)
                if not is_deleted or token_id in (BOS, EOS)
            ]
            for row, row_deletions in zip(rows, deletions, strict=True)
        ]

        states = self._run_pass(PLACEHOLDER_PASS, rows, memory, memory_lengths)
        gap_states = torch.cat([states[:, :-1], states[:, 1:]], -1)
        logits = gap_states @ self.weights["decoder.embed_mask_ins.weight"].T
        logits[..., 0] -= eos_penalty
        placeholder_counts = logits.argmax(-1).tolist()
        for row, counts, length in zip(rows, placeholder_counts, memory_lengths, strict=True):
            if len(row) < (max_length := max(10, 2 * length)):
                groups = (
                    [token_id, *[UNKNOWN] * min(count, max_length)]
                    for token_id, count in zip(row[:-1], counts, strict=False)
                )
                row[:] = [*list(chain.from_iterable(groups))[:MAX_DRAFT_LENGTH], EOS]

        token_ids = self._pad_rows(rows)
        if (is_placeholder := token_ids == UNKNOWN).any():
            states = self._run_pass(TOKEN_PASS, rows, memory, memory_lengths)[is_placeholder]
            token_ids[is_placeholder] = self.project_to_vocabulary(states).argmax(-1)
        return [
            [token_id for token_id in filled_row[1 : len(row) - 1] if token_id != PAD]
            for row, filled_row in zip(rows, token_ids.tolist(), strict=True)
        ]

    def _run_pass(
        self, pass_index: int, rows: list[list[int]], memory: Tensor, memory_lengths: list[int]
    ) -> Tensor:
        """Return the bidirectional decoder's states [B, T, W]. A pass uses its separate layers if
        the checkpoint has them."""
        token_ids, stack = self._pad_rows(rows), ("layers_del", "layers_msk", "layers")[pass_index]
        stack = stack if f"decoder.{stack}.0.fc1.weight" in self.weights else "layers"
        states = self._embed_tokens("decoder", token_ids)
        self_mask = create_self_attention_mask(token_ids, is_causal=False)
        lengths = torch.tensor(memory_lengths, device=self.device)
        cross_mask = AttentionMask(lengths[:, None], memory.shape[1])
        for index in range(self.details["early_exit"][pass_index]):
            name = f"decoder.{stack}.{index}"
            if f"{name}.fc1.weight" in self.weights:
                source = self._project_keys_values(f"{name}.encoder_attn", memory), cross_mask
                states = self._apply_layer(name, states, self_mask, None, source)[0]
        return self._apply_norm("decoder.layer_norm", states)

    def _apply_layer(
        self,
        name: str,
        states: Tensor,
        self_mask: AttentionMask,
        past: Tensor | None = None,
        source: tuple[Tensor, AttentionMask] | None = None,
        attention: list[Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the layer's output, and its self-attention keys and values, including `past`."""
        side_details = self.details[name.partition(".")[0]]
        is_pre_norm, head_count = side_details["normalize_before"], side_details["heads"]
        cache = states
        for block in ("self_attn", "encoder_attn", "final") if source else ("self_attn", "final"):
            norm_name = f"{name}.{block}_layer_norm"
            inputs = self._apply_norm(norm_name, states) if is_pre_norm else states
            if block == "final":
                activation = ACTIVATIONS[self.details["activation"]]
                hidden = activation(self._apply_linear(f"{name}.fc1", inputs))
                update = self._apply_linear(f"{name}.fc2", hidden)
            else:
                if block == "self_attn":
                    cache = self._project_keys_values(f"{name}.{block}", inputs)
                    cache = cache if past is None else torch.cat([past, cache], 1)
                keys_values, mask = (
                    source if source and block != "self_attn" else (cache, self_mask)
                )
                queries = self._apply_linear(f"{name}.{block}.q_proj", inputs)
                if attention is not None and block == "encoder_attn":
                    weights = compute_attention_weights(queries, keys_values, head_count, mask)
                    attention.append(weights)
                zero_bias = inputs.new_zeros(head_count, 2 * MAX_RELATIVE_DISTANCE + 1)
                context = attend_fused(queries, keys_values, zero_bias, mask)
                update = self._apply_linear(f"{name}.{block}.out_proj", context)
            states = states + update
            if not is_pre_norm:
                states = self._apply_norm(norm_name, states)
        return states, cache

    def _embed_tokens(self, side: str, token_ids: Tensor, offsets: Tensor | None = None) -> Tensor:
        """Add token and position embeddings. Row b follows `offsets[b]` earlier tokens."""
        states = self.weights[f"{side}.embed_tokens.weight"][token_ids]
        width = states.shape[2]
        positions = (token_ids != PAD).cumsum(1) + 1  # fairseq's first position is 2.
        positions = positions if offsets is None else positions + offsets[:, None]
        states = states * (width**0.5 if self.details["scale_embedding"] else 1)
        if (learned := self.weights.get(f"{side}.embed_positions.weight")) is not None:
            states = states + learned[positions.clamp(max=len(learned) - 1)]
        elif self.details["positions"]:
            indices = torch.arange(width // 2, device=self.device)
            angles = positions[..., None] * (indices * -(math.log(10000) / (width // 2 - 1))).exp()
            sinusoids = torch.cat([angles.sin(), angles.cos()], -1)
            states = states + functional.pad(sinusoids, (0, width % 2))
        if side == "decoder" and self.is_levenshtein:
            return states  # fairseq stores this decoder's `layernorm_embedding`, but skips it.
        return self._apply_norm(f"{side}.layernorm_embedding", states)

    def _project_keys_values(self, name: str, states: Tensor) -> Tensor:
        return torch.cat([self._apply_linear(f"{name}.{part}_proj", states) for part in "kv"], -1)

    def _apply_linear(self, name: str, states: Tensor) -> Tensor:
        return functional.linear(
            states, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        )

    def _apply_norm(self, name: str, states: Tensor) -> Tensor:
        """Apply the layer norm `name`, if the checkpoint has it."""
        if (gain := self.weights.get(f"{name}.weight")) is None:
            return states
        return functional.layer_norm(states, gain.shape, gain, self.weights[f"{name}.bias"])

    def _pad_rows(self, rows: list[list[int]]) -> Tensor:
        return pad_sequence(list(map(torch.tensor, rows)), batch_first=True).to(self.device)
