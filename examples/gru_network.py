"""A custom network: a GRU with attention. In a config:

systems:
  gru:
    policy: reta
    network: examples/gru_network.py:Gru
    model: {width: 256}
"""

import torch
from torch import Tensor, nn

from simulflow.models.settings import Architecture


class Gru(nn.Module):
    def __init__(self, vocabulary_size: int, shape: Architecture, dropout: float) -> None:
        super().__init__()
        width = shape.width
        self.embedding = nn.Embedding(vocabulary_size, width)
        self.encoder = nn.GRU(width, width, shape.encoder_layers, batch_first=True)
        self.decoder = nn.GRU(width, width, shape.decoder_layers, batch_first=True)
        self.attention = nn.MultiheadAttention(width, shape.heads, batch_first=True)
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)
        self.output = nn.Linear(2 * width, vocabulary_size)

    def encode(self, source: Tensor, padding: Tensor) -> Tensor:
        """Map token ids [sentence, position] to states [sentence, position, width]."""
        inputs = self.dropout(self.embedding(source))
        return self.norm(inputs + self.encoder(inputs)[0])

    def decode(self, target: Tensor, memory: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of the token after each position, and optionally the attention."""
        states = self.decoder(self.dropout(self.embedding(target)))[0]
        context, attention = self.attention(states, memory, memory, key_padding_mask=padding)
        return self.output(self.dropout(torch.cat([states, context], -1))), attention
