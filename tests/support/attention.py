"""A plain implementation of packed attention, to compare the kernels with."""

import torch

from simulflow.models.settings import MAX_RELATIVE_DISTANCE


def attend_by_definition(queries, keys_values, bias, mask):
    head_count, limit = len(bias), MAX_RELATIVE_DISTANCE
    queries, keys, values = (
        part[0].unflatten(1, (head_count, -1)).transpose(0, 1)
        for part in (queries, *keys_values.chunk(2, -1))
    )
    first, stop, position = mask.span_table.cpu()[..., None].unbind(1)
    columns = torch.arange(keys.shape[1])
    scores = queries @ keys.mT * keys.shape[-1] ** -0.5
    if mask.is_self_attention:
        scores = scores + bias[:, (columns - position).clamp(-limit, limit) + limit]
    is_visible = (columns >= first) & (columns < stop)
    weights = scores.masked_fill(~is_visible, -1e9).softmax(-1) * is_visible
    return (weights @ values).transpose(0, 1).flatten(1)[None]
