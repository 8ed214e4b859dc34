"""Abbreviations, whose full stop does not end a sentence."""

import regex

# An initial, an ordinal, a Roman numeral, letters with inner stops, or a word without a vowel.
_ABBREVIATION_FORM = regex.compile(
    r"\p{L}|\d\d?|[IVX]+|(?:\p{L}\p{L}?\.)+\p{L}\p{L}?"
    r"|[[A-Za-z]--[AEIOUYaeiouy]][[a-z]--[aeiouy]]*|\p{L}+str",
    regex.V1,
)
# In any letter case. ICU's lists lack many of these, and also match words such as `war` and `mehr`.
_ABBREVIATIONS = frozenset(
    """
    abb abk abs abt adm allg anm approx appt apr apt art assn assoc asst aufl aug ave avg bros bzgl
    ca calif capt ch cit cmdr co col comm corp dec dept dez dipl dott dr ebd ehem eigtl einschl
    engl entspr env esp est etc evtl excl exkl ext feb fig fla gen geb gegr gem ggf gmbh gov hon
    inc incl ing inkl insb intl jan jhd jr jul jun kap lt ltd maj max min mio misc mme mr mrd mrs
    ms mt no nov oct okt pag pág pop prof rep resp rev sek sen sens sep sept sgt sig sog sra srta
    st supt tel tsd univ urspr usw vgl viz vol vs ziff zit zzgl
    """.split()  # noqa: SIM905
)
# Function words, which have a capital only at the start of a sentence.
_SENTENCE_STARTERS = frozenset(
    """
    And But He However If In It She That The There These They This We What When You
    Aber Auch Das Der Die Doch Ein Eine Er Es Ich Im Und Wir Elle Il Ils Mais Nous
    """.split()  # noqa: SIM905
)


def is_abbreviation(stem: str) -> bool:
    """Return whether `stem`, a word without its full stop, is an abbreviation."""
    return bool(_ABBREVIATION_FORM.fullmatch(stem)) or stem.lower() in _ABBREVIATIONS


def is_sentence_starter(word: str) -> bool:
    """Return whether `word` shows that the abbreviation before it has ended a sentence."""
    return word.rstrip(",") in _SENTENCE_STARTERS
