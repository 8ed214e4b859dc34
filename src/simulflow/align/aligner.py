"""A trained word aligner, and its safetensors file format."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from simulflow.align import em
from simulflow.align.bitext import TOKEN_COLUMNS
from simulflow.align.cooccurrence import compute_cell_pair_ids
from simulflow.align.settings import Alignment, Heuristic
from simulflow.align.symmetrise import symmetrise_links
from simulflow.base.files import FORMAT_VERSION, check_version, write_atomically
from simulflow.base.ragged import Array, Ragged
from simulflow.base.tables import (
    build_list_array,
    build_string_array,
    combine_chunks,
    convert_lists_to_ragged,
    view_utf8_bytes,
)
from simulflow.errors import SimulflowError

STEM_LENGTH = 6  # The HMM truncates words to this many characters, which merges inflected forms.


def stem_tokens(tokens: pa.Array, settings: Alignment) -> pa.Array:
    """Lower-case and truncate `tokens` for the HMM engine. Other engines use them unchanged."""
    if settings.engine != "hmm":
        return tokens
    return pc.utf8_slice_codeunits(pc.utf8_lower(tokens), 0, STEM_LENGTH)


def compute_alignable_mask(
    source_lengths: Array, target_lengths: Array, settings: Alignment
) -> Array:
    """Return, per sentence pair, whether both sides have 1 to `settings.max_tokens` tokens."""
    mask: Array = (source_lengths * target_lengths > 0) & (
        np.maximum(source_lengths, target_lengths) <= settings.max_tokens
    )
    return mask


def find_identical_words(source_vocabulary: pa.Array, target_vocabulary: pa.Array) -> Array:
    """Map each source word id, including the unknown id, to the same target word's id, or -1."""
    target_ids = pc.index_in(source_vocabulary, target_vocabulary).fill_null(-1)
    return np.append(target_ids.to_numpy(), -1)


@dataclass(frozen=True)
class Aligner:
    """A trained model. On each side, the word id len(vocabulary) stands for unknown words."""

    settings: Alignment
    vocabularies: tuple[pa.Array, pa.Array]
    frequencies: tuple[Array, Array]
    word_pairs: Ragged
    link_counts: Array  # The expected number of links of each word pair in the training data.
    parameters: em.AlignmentParameters
    use_hmm: bool

    def encode_pairs(self, group: pa.Table) -> tuple[Ragged, Ragged, Ragged]:
        """Return the source word ids, the target word ids and the word pair id of each cell."""
        sides = []
        for name, vocabulary in zip(TOKEN_COLUMNS, self.vocabularies, strict=True):
            tokens = combine_chunks(group[name]).flatten().dictionary_encode()
            word_ids = pc.index_in(stem_tokens(tokens.dictionary, self.settings), vocabulary)
            word_ids = word_ids.fill_null(len(vocabulary)).take(tokens.indices)
            sides.append(convert_lists_to_ragged(group[name], word_ids))
        is_alignable = compute_alignable_mask(sides[0].lengths, sides[1].lengths, self.settings)
        source, target = (side.mask_rows(is_alignable) for side in sides)
        cells = compute_cell_pair_ids(
            source, target, self.word_pairs, len(self.vocabularies[1]) + 1
        )
        return source, target, cells

    def predict_links(self, source: Ragged, target: Ragged, cells: Ragged) -> pa.Array:
        """Return the symmetrised links for the result of `encode_pairs`, as a list column."""
        flags = Ragged(np.empty(len(cells.values), np.uint8), cells.starts)
        em.set_link_flags(source, target, cells, self.parameters, self.use_hmm, flags.values)
        return build_list_array(*symmetrise_links(flags, target.lengths, self.settings.heuristic))

    def replace_heuristic(self, heuristic: Heuristic | None) -> "Aligner":
        effective_heuristic = heuristic or self.settings.symmetrise
        return replace(self, settings=replace(self.settings, symmetrise=effective_heuristic))

    def save(self, path: Path) -> None:
        arrays = {**self.parameters._asdict(), "counts": self.link_counts}
        arrays["pairs"], arrays["pair_starts"] = self.word_pairs
        for side in (0, 1):
            arrays[f"words{side}"], arrays[f"word_starts{side}"] = view_utf8_bytes(
                self.vocabularies[side]
            )
            arrays[f"frequencies{side}"] = self.frequencies[side]
        metadata = {"format_version": FORMAT_VERSION, "hmm": self.use_hmm, **asdict(self.settings)}
        with write_atomically(path) as temporary_path:
            save_file(arrays, temporary_path, {"aligner": json.dumps(metadata)})

    @staticmethod
    def load(path: Path) -> "Aligner":
        try:
            with safe_open(path, "numpy") as file:
                metadata = json.loads((file.metadata() or {})["aligner"])
                get_tensor = file.get_tensor
                check_version(path, metadata.pop("format_version"))
                source, target = (
                    build_string_array(
                        Ragged(get_tensor(f"words{side}"), get_tensor(f"word_starts{side}"))
                    ).cast(pa.string())
                    for side in (0, 1)
                )
                return Aligner(
                    use_hmm=metadata.pop("hmm"),
                    settings=Alignment(**metadata),
                    vocabularies=(source, target),
                    frequencies=(get_tensor("frequencies0"), get_tensor("frequencies1")),
                    word_pairs=Ragged(get_tensor("pairs"), get_tensor("pair_starts")),
                    link_counts=get_tensor("counts"),
                    parameters=em.AlignmentParameters(
                        *map(get_tensor, em.AlignmentParameters._fields)
                    ),
                )
        except (OSError, SafetensorError, KeyError) as error:
            raise SimulflowError(f"cannot read {path} as a saved aligner: {error}") from None
