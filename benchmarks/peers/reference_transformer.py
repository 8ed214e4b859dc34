"""A standard pre-norm Transformer, trained and run as a careful torch user would.

Training uses autocast, compiled layers, fused AdamW, and one CUDA graph for each shape of batch.
Translation keeps a key-value cache.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from simulflow.base.cuda_graphs import GraphRunner
from simulflow.models.settings import BOS, PAD

MAX_POSITIONS = 1024
DROPOUT = LABEL_SMOOTHING = 0.1


class Layer(nn.Module):
    def __init__(self, shape, is_decoder):
        super().__init__()
        width, self.head_count = shape.width, shape.heads
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2 + is_decoder))
        self.self_in = nn.Linear(width, 3 * width, bias=False)
        self.self_out = nn.Linear(width, width, bias=False)
        self.expand = nn.Linear(width, shape.feed_forward, bias=False)
        self.contract = nn.Linear(shape.feed_forward, width, bias=False)
        if is_decoder:
            self.cross_query = nn.Linear(width, width, bias=False)
            self.cross_in = nn.Linear(width, 2 * width, bias=False)
            self.cross_out = nn.Linear(width, width, bias=False)

    def encode(self, states, source_mask):
        projected = self.self_in(self.norms[0](states)).chunk(3, -1)
        states = self.add(states, self.self_out(self.attend(*projected, attn_mask=source_mask)))
        return self.feed_forward(states)

    def decode(self, states, memory, source_mask, cache=None):
        """`cache` [B, T, 2 W] has the earlier positions, and a last one for this step to fill."""
        projected = self.self_in(self.norms[0](states))
        query, key, value = projected.chunk(3, -1)
        if cache is not None:
            cache[:, -1:] = projected[..., query.shape[-1] :]
            key, value = cache.chunk(2, -1)
        mixed = self.attend(query, key, value, is_causal=cache is None)
        states = self.add(states, self.self_out(mixed))
        query = self.cross_query(self.norms[1](states))
        mixed = self.attend(query, *memory.chunk(2, -1), attn_mask=source_mask)
        return self.feed_forward(self.add(states, self.cross_out(mixed)))

    def attend(self, *parts, **options):
        heads = (part.unflatten(-1, (self.head_count, -1)).transpose(1, 2) for part in parts)
        return functional.scaled_dot_product_attention(*heads, **options).transpose(1, 2).flatten(2)

    def feed_forward(self, states):
        return self.add(states, self.contract(self.expand(self.norms[-1](states)).relu()))

    def add(self, states, update):
        return states + functional.dropout(update, DROPOUT, self.training)


class ReferenceTransformer(nn.Module):
    def __init__(self, shape, vocabulary_size):
        super().__init__()
        self.encoder = nn.ModuleList(Layer(shape, False) for _ in range(shape.encoder_layers))
        self.decoder = nn.ModuleList(Layer(shape, True) for _ in range(shape.decoder_layers))
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(shape.width), nn.LayerNorm(shape.width)
        self.embedding = nn.Embedding(vocabulary_size + -vocabulary_size % 64, shape.width)
        nn.init.normal_(self.embedding.weight, std=shape.width**-0.5)
        frequencies = 10_000 ** -torch.linspace(0, 1, shape.width // 2)
        angles = torch.arange(MAX_POSITIONS)[:, None] * frequencies
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], 1))

    def embed(self, tokens, start=0):
        scaled = self.embedding(tokens) * self.embedding.embedding_dim**0.5
        states = scaled + self.positions[start : start + tokens.shape[1]]
        return functional.dropout(states, DROPOUT, self.training)

    def encode(self, source, encode_layer=Layer.encode):
        """Each decoder layer's keys and values, and the mask of the source's padding."""
        states, source_mask = self.embed(source), (source != PAD)[:, None, None]
        for layer in self.encoder:
            states = encode_layer(layer, states, source_mask)
        states = self.encoder_norm(states)
        return [layer.cross_in(states) for layer in self.decoder], source_mask

    def compute_logits(self, states):
        return functional.linear(self.decoder_norm(states), self.embedding.weight)

    def compute_loss(self, states, labels):
        logits = self.compute_logits(states.flatten(0, 1)).float()
        return functional.cross_entropy(
            logits, labels.flatten(), ignore_index=PAD, label_smoothing=LABEL_SMOOTHING
        )

    @torch.no_grad()
    def translate(self, source, lengths):
        """Greedy search for `lengths[b]` tokens of each row. The lengths must not increase, so that
        finished rows leave the batch at its end."""
        memories, source_mask = self.encode(source)
        caches = memories[0].new_empty(len(memories), len(source), lengths[0], memories[0].shape[2])
        target = source.new_full((len(source), lengths[0] + 1), BOS)
        for step in range(lengths[0]):
            rows = slice(np.count_nonzero(lengths > step))
            states = self.embed(target[rows, step, None], step)
            for layer, memory, cache in zip(self.decoder, memories, caches, strict=True):
                states = layer.decode(
                    states, memory[rows], source_mask[rows], cache[rows, : step + 1]
                )
            target[rows, step + 1] = self.compute_logits(states[:, 0]).argmax(-1)
        return [row[1 : length + 1] for row, length in zip(target.tolist(), lengths, strict=True)]


class ReferenceTrainer:
    def __init__(self, network, device, dtype):
        self.network, self.graphs = (
            network.to(device).train(),
            GraphRunner(device, device.type == "cuda"),
        )
        on_gpu = device.type == "cuda"
        self.autocast = torch.autocast(device.type, dtype, on_gpu, cache_enabled=False)
        self.learning_rate = torch.zeros((), device=device)
        self.optimiser = torch.optim.AdamW(
            network.parameters(), self.learning_rate, (0.9, 0.98), fused=True, capturable=on_gpu
        )
        self.encode_layer, self.decode_layer, self.compute_loss = (
            torch.compile(function, disable=not on_gpu)
            for function in (Layer.encode, Layer.decode, ReferenceTransformer.compute_loss)
        )

    def update(self, source, labels, learning_rate):
        """Make one update from padded arrays [B, L]."""
        self.learning_rate.fill_(learning_rate)
        self.graphs.run("update", self._update, source=source, labels=labels)

    def _update(self, source, labels):
        network = self.network

        def encode_layer(layer, states, source_mask):
            return self.encode_layer(layer, _mark_dynamic(states), _mark_dynamic(source_mask, 3))

        with self.autocast:
            memories, source_mask = network.encode(source, encode_layer)
            states = network.embed(functional.pad(labels[:, :-1], (1, 0), value=BOS))
            for layer, memory in zip(network.decoder, memories, strict=True):
                states = self.decode_layer(
                    layer, *map(_mark_dynamic, (states, memory)), source_mask
                )
            loss = self.compute_loss(network, *map(_mark_dynamic, (states, labels.clone())))
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()


def _mark_dynamic(tensor, length_axis=1):
    """One compilation then serves all batch sizes and lengths."""
    torch._dynamo.maybe_mark_dynamic(tensor, [0, length_axis])
    return tensor
