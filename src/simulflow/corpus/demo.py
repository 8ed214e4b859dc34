"""A synthetic corpus of parliament-like German, English and French, from a small grammar.

German puts the verb last in every clause here, so a simultaneous system has to wait or revise.
English has synonyms, which give the pivot tables something to find. Scores on it show that the
pipeline works, and say nothing about translation quality.
"""

import random
from pathlib import Path
from typing import NamedTuple

from simulflow.base.files import write_atomically


def _entries(text: str) -> list[list[str]]:
    """German, English (synonyms after a slash), and French."""
    return [[cell.strip() for cell in line.split("|")] for line in text.strip().splitlines()]


SUBJECTS = _entries("""
    die Kommission | the Commission | la Commission
    der Rat | the Council | le Conseil
    das Parlament | Parliament / this House | le Parlement
    unsere Fraktion | our group | notre groupe
    der Ausschuss | the committee | la commission parlementaire
    die Regierung | the government | le gouvernement
    die Berichterstatterin | the rapporteur | la rapporteure
    jeder Mitgliedstaat | every Member State / each Member State | chaque État membre
""")
OBJECTS = _entries("""
    den Bericht | the report | le rapport
    diesen Vorschlag | this proposal / this suggestion | cette proposition
    den Haushalt | the budget | le budget
    die neue Richtlinie | the new directive | la nouvelle directive
    das Abkommen | the agreement / the accord | cet accord
    die Reform der Fischerei | the fisheries reform | la réforme de la pêche
    den Änderungsantrag # | amendment # | l'amendement #
    die Hilfe für Bauern | the aid for farmers / the support for farmers | l'aide aux paysans
    das gemeinsame Programm | the joint programme / the common programme | le programme commun
    diese wichtige Frage | this important issue / this important matter | cette question importante
""")
VERBS = _entries("""
    prüfen | examine / review | examiner
    unterstützen | support / back | soutenir
    ablehnen | reject / turn down | rejeter
    annehmen | adopt | adopter
    ändern | amend / change | modifier
    erörtern | discuss / debate | discuter
    berücksichtigen | consider / take @ into account | considérer
    veröffentlichen | publish | publier
""")
MODALS = _entries("""
    muss | must / has to | doit
    sollte | should / ought to | devrait
    wird | will | va
    kann | can | peut
""")
TIMES = _entries("""
    heute | today | aujourd'hui
    morgen | tomorrow | demain
    unverzüglich | without delay / immediately | sans délai
    in dieser Woche | this week | cette semaine
    vor der Abstimmung | before the vote / prior to the vote | avant le vote
""")
OPINIONS = _entries("""
    ich glaube, dass | I believe that / I am of the opinion that | je crois que
    wir wissen, dass | we know that / we are aware that | nous savons que
    es ist klar, dass | it is clear that / it is obvious that | il est clair que
""")
ADDRESSES = _entries("""
    Herr Präsident, | Mr President, | Monsieur le Président,
    Frau Präsidentin, | Madam President, | Madame la Présidente,
    meine Damen und Herren, | ladies and gentlemen, | Mesdames et Messieurs,
""")
SPOKEN = {
    "ladies and gentlemen,": "colleagues,",
    "I am of the opinion that": "I think",
    "I believe that": "I think",
    "it is obvious that": "clearly",
    "without delay": "now",
    "prior to": "before",
    "ought to": "should",
}
FILENAMES = (
    *("train.de", "train.en", "pivot.fr", "pivot.en", "style.tsv", "dev.de", "dev.en"),
    *("test.de", "test.en", "test.interpreted.en"),
)


class DemoSentence(NamedTuple):
    de: str
    en: str
    fr: str
    interpreted: str


def _sentence(rng: random.Random) -> DemoSentence:
    def pick(entries: list[list[str]], share: float = 1) -> list[str]:
        de, en, fr = rng.choice(entries) if rng.random() < share else ("", "", "")
        return [de, rng.choices(en.split(" / "), (3, 1)[: en.count("/") + 1])[0], fr]

    subject, thing, verb, modal = map(pick, (SUBJECTS, OBJECTS, VERBS, MODALS))
    address, opinion, time = pick(ADDRESSES, 0.4), pick(OPINIONS, 0.6), pick(TIMES, 0.6)
    german = (
        [subject, time, thing, verb, modal] if opinion[0] else [subject, modal, time, thing, verb]
    )
    if "@" in verb[1]:
        verb[1], thing[1] = verb[1].replace("@", thing[1]), ""
    others = [subject, modal, verb, thing, time]
    number = str(rng.randint(1, 20))
    de, en, fr = (
        " ".join(part[language] for part in (address, opinion, *clause) if part[language]).replace(
            "#", number
        )
        for language, clause in enumerate((german, others, others))
    )
    spoken = en
    for written, said in SPOKEN.items():
        spoken = spoken.replace(written, said) if rng.random() < 0.9 else spoken
    return DemoSentence(*(f"{text[0].upper()}{text[1:]}." for text in (de, en, fr, spoken)))


def _noisy(
    clean: list[DemoSentence], held_out: list[DemoSentence], rng: random.Random
) -> list[tuple[str, str]]:
    pairs = [(row.de, row.en) for row in clean]
    for _ in range(len(clean) // 200):
        row, other = _sentence(rng), _sentence(rng)
        pairs += [
            (row.de, ""),
            (row.de, row.de),
            (row.de, row.fr),
            (row.de, other.en),
            (row.de, f"<p>{row.en}</p>"),
            (row.de, " ".join([row.en] * 4)),
            rng.choice(pairs),
            rng.choice(held_out)[:2],
        ]
    rng.shuffle(pairs)
    return pairs


def write_demo_corpus(directory: Path, pair_count: int = 4000) -> None:
    rng = random.Random(0)
    dev, test, style, pivot, train = (
        [_sentence(rng) for _ in range(size)]
        for size in (100, 100, 300, pair_count // 2, pair_count)
    )
    speeches = [f"{at // 10}\t{row.en}\t{row.interpreted}" for at, row in enumerate(style)]
    contents = [
        *zip(*_noisy(train, dev + test, rng), strict=True),
        *zip(*((row.fr, row.en) for row in pivot), strict=True),
        ["speech\ttranslation\tinterpretation", *speeches],
        *zip(*(row[:2] for row in dev), strict=True),
        *zip(*((row.de, row.en, row.interpreted) for row in test), strict=True),
    ]
    for name, lines in zip(FILENAMES, contents, strict=True):
        with write_atomically(directory / name) as scratch:
            scratch.write_text("\n".join(lines) + "\n", encoding="utf-8")
