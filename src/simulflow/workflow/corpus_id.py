"""Identifiers of the parallel corpora under `results/<experiment>/corpus/`."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class CorpusId:
    """Describes how a corpus is produced. Its `str` is the name of the corpus's directory.

    Attributes:
        origin: One of
            `main`, the config's cleaned `corpora`;
            `pivot`, a cleaned corpus from a pivot language to the target language;
            `distilled`, a teacher's translations of `main`;
            `streamed`, the same, translated in the source's word order;
            `adapt`, the real interpretations that a system is adapted to.
        qualifier: The pivot language, the teacher or the adapted system. Empty for `main`.
        is_restyled: Whether the style model has rewritten the targets.
        paraphrased_share: The share of the sources that were paraphrased, or 0.
    """

    origin: Literal["main", "pivot", "distilled", "streamed", "adapt"]
    qualifier: str = ""
    is_restyled: bool = False
    paraphrased_share: float = 0

    def __str__(self) -> str:
        name = f"{self.origin}-{self.qualifier}" if self.qualifier else self.origin
        name += "+style" if self.is_restyled else ""
        return f"{name}+paraphrased-{self.paraphrased_share}" if self.paraphrased_share else name

    @property
    def teacher(self) -> str | None:
        return self.qualifier if self.origin in ("distilled", "streamed") else None

    @property
    def parent(self) -> "CorpusId | None":
        """The corpus that this one is a rewritten copy of, if any."""
        if self.paraphrased_share:
            return replace(self, paraphrased_share=0)
        if self.is_restyled:
            return replace(self, is_restyled=False)
        return MAIN_CORPUS if self.teacher else None

    @property
    def aligner_corpus(self) -> "CorpusId":
        """The corpus whose aligner aligns this one. Adaptation data is too small to train one."""
        return MAIN_CORPUS if self.origin == "adapt" else self


MAIN_CORPUS = CorpusId("main")
