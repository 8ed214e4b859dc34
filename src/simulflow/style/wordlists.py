"""The negation words and number words of each language, as glob patterns."""

from collections.abc import Iterator

from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from simulflow.text.words import tokenise_text

# A pattern for a negating prefix, such as "ne*", also matches some other words. That only makes
# the constraints stricter.
NEGATIONS = {
    "ar": "لا لم لن ليس* ما غير بدون دون ولا ولم ولن",
    "bg": "не ни няма* без никога нищо никой",
    "ca": "no ni mai res ningú cap sense tampoc",
    "cs": "ne* ni* ani bez žádn*",
    "da": "ikke ingen* intet aldrig uden hverken nej",
    "de": "nicht* nie niemals niemand* nirgend* kein* weder ohne nein kaum",
    "el": "δεν δε μη μην όχι ούτε ποτέ χωρίς καν* καμ* τίποτα",
    "en": "not no never none nobody nothing nowhere neither nor cannot without *n't 't "
    "hardly barely scarcely rarely seldom unless non non-*",
    "es": "no ni nunca jamás nada nadie ning* sin tampoco",
    "et": "ei ega mitte pole* ära* ärge ilma",
    "fa": "نه نمی* نیست* هیچ* هرگز بدون",
    "fi": "ei en et emme ette eivät eikä älä* ilman",
    "fr": "ne n'* n' pas non ni jamais rien aucun* nul* sans",
    "he": "לא אין אינ* בלי ללא אל שלא ולא",
    "hi": "नहीं न मत बिना",
    "hr": "ne ni* nema* neć* bez",
    "hu": "nem ne sem se nincs* soha* semmi* senki* nélkül",
    "id": "tidak tak bukan belum jangan tanpa",
    "it": "non no né mai nessun* niente nulla senza neanche nemmeno",
    "ja": "ない なく なかっ なけれ なし なさそ ません ず ぬ まい 不 無 非 未",
    "ko": "안 못* 않* 없* 아니* 아닌* 아닙* 말*",
    "lt": "ne* nė* nie* be",
    "lv": "ne* nē nav bez",
    "nl": "niet niets geen nooit niemand nergens noch zonder nee",
    **dict.fromkeys(("no", "nb", "nn"), "ikke ikkje ingen* intet aldri uten verken nei"),
    "pl": "nie* nic nik* nigdy ani bez żad*",
    "pt": "não nem nunca jamais nada ninguém nenhum* sem",
    "ro": "nu n-* nici* nimic nimeni fără",
    "ru": "не* ни* без",
    "sk": "ne* ni* ani bez žiad*",
    "sl": "ne ni* noben* brez",
    "sv": "inte icke ej ingen* inget inga aldrig utan varken nej",
    "tr": "değil* yok* hiç* asla *maz* *mez* *m?yor* *mad?* *med?* *may?* *mey?*",
    "uk": "не* ні* без жод*",
    "vi": "không chưa chẳng chả đừng",
    "yue": "唔 冇 咪 不 沒 無 非 未 否",
    "zh": "不 没 沒 无 無 非 未 别 別 否 勿",
}
NEGATING_PREFIXES = frozenset("un in im il ir dis des dé mis miss anti on ne nie o u не".split())  # noqa: SIM905
# Quantities other than cardinals and ordinals, and time units, since "over a year" has no numeral.
# Characters with a Unicode numeric value are detected without a list.
_QUANTITY_WORDS = {
    "de": "halb* *einhalb anderthalb *hälfte* doppelt* dutzend* *prozent* beide* einmal "
    "hundert* tausend* drittel* jahr jahrzehnt* jahrhundert* monat woche stunde minute",
    "en": "half halves quarter* once twice double* triple* dozen* tens *fold percent* both "
    "decade* century year month week hour minute",
    "es": "mitad medio media tercio* doble docena* ambos ambas",
    "fr": "moitié demi* tiers quart* double* dizaine* douzaine*",
    "it": "metà mezz? doppi? dozzin? decin? entramb?",
    "ja": "半 倍 割 ひとつ ふたつ ひとり ふたり",
    "nl": "helft half halve kwart* dubbel* dozijn* procent* beide*",
    "pt": "metade mei? terço* dobro dúzia* ambos ambas",
    "ru": "половин* треть* четверт* вдвое втрое дважды процент* оба обе",
    "zh": "半 倍 两 兩",
}
_NUMBERS_TO_SPELL = (*range(101), *range(200, 1000, 100), 10**3, 10**6, 10**9, 10**12)
_MIN_STEM_LENGTH = 4


def list_number_patterns(language: str) -> list[str]:
    """Return patterns for number words. Long ones match any suffix: "thirds", "zweimal"."""
    words = {tokenise_text(text)[-1].rpartition("-")[2] for text in _spell_numbers(language)}
    stems = [f"{word}*" if len(word) >= _MIN_STEM_LENGTH else word for word in sorted(words)]
    return stems + _QUANTITY_WORDS.get(language, "").split()


def _spell_numbers(language: str) -> Iterator[str]:
    if language not in RbnfEngine.get_supported_languages():
        return
    engine = RbnfEngine.for_language(language)
    for number in _NUMBERS_TO_SPELL:
        for purpose in (FormatPurpose.CARDINAL, FormatPurpose.ORDINAL):
            try:
                spelled = engine.format_number(number, purpose)
            except (RbnfError, ValueError):  # CLDR has no ordinal rules for some languages.
                continue
            # Skip the inflected forms of "one", since most are also articles.
            if number == 1 and purpose is FormatPurpose.CARDINAL:
                yield spelled.text
            else:
                yield from spelled.text_by_ruleset.values()
