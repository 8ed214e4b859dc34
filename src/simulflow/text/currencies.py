"""Detection of amounts whose currency differs between a source and its translation."""

from collections.abc import Callable

import regex

from simulflow.text.numbers import NUMBER, extract_digits
from simulflow.text.words import join_words

# By sign, the codes and names of a currency. A name that is not listed is never replaced.
_CURRENCY_NAMES = {
    "€": r"eur(?:os?|i)?|евро|ユーロ|欧元",
    "$": r"(?:US[- ]?)?(?:d[oó]ll?ar(?:e?s|i|o)?|\$)|USD|доллар\w*|ドル|美元",
    "£": r"pounds?|pfund|livres?|libras?|lire|sterlin\w+|GBP|фунт\w*|ポンド|英镑",
    "¥": r"yens?|yuans?|JPY|CNY|RMB|[日]?円|日?元",
    "₹": r"r(?:ou|u)p(?:ee|ie|ia)[sn]?|INR|Rs",
    "₩": r"won|KRW",
    "₽": r"r(?:ou|u)b(?:les?|el)|RUB|рубл\w*",
}
_PATTERNS = {
    sign: regex.compile(rf"(?i)(?<!\p{{Latin}})(?:{names})(?!\p{{Latin}})|{regex.escape(sign)}")
    for sign, names in _CURRENCY_NAMES.items()
}
_SIGN = regex.compile(r"(?![¢¤])\p{Sc}")
_CURRENCY = "|".join(p.pattern.removeprefix("(?i)") for p in (*_PATTERNS.values(), _SIGN))
SUBSTITUTE_SIGN = "$"
_MAGNITUDE = r"(?:(?:[mb]ill|trill|thous|taus)\w+|mio\.?|mrd\.?|bn|m|k)(?: de| d['’])?"
_AMOUNT = regex.compile(
    rf"(?i)(?P<currency>(?=\p{{Sc}}|US|EUR\b|GBP)(?:{_CURRENCY})) ?(?P<number>{NUMBER.pattern})"
    rf"|(?P<number>{NUMBER.pattern})(?: ?(?:{_MAGNITUDE} ?)?(?P<currency>{_CURRENCY}))?"
)


def find_currency_repairs(
    source: str, translation: str, is_in_vocabulary: Callable[[str], bool], complete: bool
) -> list[tuple[int, int, str]]:
    """Return (start, end, currency sign) for each amount of `translation` with a wrong currency.

    A currency is wrong if the source has the same number only with another currency. If the
    translation is `complete` and lacks a sign that the model cannot write, that sign is inserted.
    """
    signs_by_digits, repairs = _collect_signs(source), []
    for amount in _AMOUNT.finditer(translation):
        sign, *other_signs = signs_by_digits.get(extract_digits(amount["number"]), {None})
        if not sign or other_signs or sign == _get_sign(amount):
            continue
        if amount["currency"]:
            repairs.append((amount.start("currency"), amount.end("currency"), sign))
        elif complete and not is_in_vocabulary(sign) and not _has_currency(translation, sign):
            repairs.append((amount.start(), amount.start(), sign))
    return repairs


def substitute_unknown_signs(
    words: list[str], is_in_vocabulary: Callable[[str], bool]
) -> list[str]:
    """Replace the currency signs that a model cannot read with `SUBSTITUTE_SIGN`, since it would
    invent a word for each. A sign is replaced only if `find_currency_repairs` can restore it."""
    source = join_words(words)
    unknown_signs = {sign for sign in _SIGN.findall(source) if not is_in_vocabulary(sign)}
    if not unknown_signs or not is_in_vocabulary(SUBSTITUTE_SIGN):
        return words
    signs_by_digits = _collect_signs(source)
    restorable = [
        amount["currency"]
        for amount in _AMOUNT.finditer(source)
        if len(signs_by_digits[extract_digits(amount["number"])]) == 1
    ]
    signs = [sign for sign in unknown_signs if restorable.count(sign) == source.count(sign)]
    table = dict.fromkeys(map(ord, signs), SUBSTITUTE_SIGN)
    return [word.translate(table) for word in words]


def _collect_signs(source: str) -> dict[str, set[str | None]]:
    """The currencies with which each number occurs, by the number's digits."""
    signs_by_digits: dict[str, set[str | None]] = {}
    for amount in _AMOUNT.finditer(source):
        signs_by_digits.setdefault(extract_digits(amount["number"]), set()).add(_get_sign(amount))
    return signs_by_digits


def _has_currency(text: str, sign: str) -> bool:
    return bool(_PATTERNS[sign].search(text)) if sign in _PATTERNS else sign in text


def _get_sign(amount: regex.Match[str]) -> str | None:
    currency = amount["currency"] or ""
    signs = (sign for sign, pattern in _PATTERNS.items() if pattern.fullmatch(currency))
    return next(signs, currency or None)
