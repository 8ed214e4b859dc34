import pytest

from simulflow.text.sentences import ends_sentence, ends_sentence_unambiguously
from simulflow.text.splitting import SentenceSplitter, split_sentences
from simulflow.text.words import join_sentences, join_words, split_words


@pytest.mark.parametrize(
    "line",
    [
        "Ein Hund rennt.|Eine Frau singt.|Zwei Kinder spielen im Park.",
        "Kommt er?|Ja!|„Sicher.“|(Gut.)|Dann los …|Bis bald.",
        "Dr. Meier kam am 3. Mai mit z. B. ca. 20 Leuten.|Es war 2019.|Prof. A. Roth auch.",
        '"Halt!" rief sie.|Er blieb stehen.',
        "ein hund rennt .|eine frau singt .",
        "Der Hund rennt.|und dann schläft er.",
        "他说：「好。」|我们走吧！|好吗？",
        "यह घर है।|वह बड़ा है।",
        "هل أنت بخير؟|نعم.",
        "The election takes place on Nov. 6 in all states.|The attacks of Sept. 11 changed it.",
        "Sony Corp. said that approx. 20 jobs go at Apple Inc. and Foo Ltd. today.",
        "Das sog. Schengener Abkommen gilt ab Okt. 2019 für max. 3 Jahre.|Das war er.|Gut.",
        "They sell pens, ink, etc.|The shop is in the U.S.|It is new.",
        "DR. SMITH CAME ON NOV. 6 AT NOON.|HE LEFT.",
        "<i>Where are they?</i>|<i>At home.</i>|Great! 😀|See you.",
    ],
)
def test_line_is_split_at_sentence_boundaries(line):
    splitter, sentences = SentenceSplitter(None), [[]]
    for word in split_words(line.replace("|", " ")):
        for emitted in splitter.push_word(word):
            sentences[-1].append(emitted) if emitted else sentences.append([])
    assert list(map(join_words, sentences)) == line.split("|")


def test_peeking_does_not_change_splitter():
    splitter = SentenceSplitter(None)
    splitter.push_word("Hunde")
    assert splitter.peek_words(["bellen.", "Katzen"]) == ["bellen.", None, "Katzen"]
    assert splitter.push_word("Katzen") == ["Katzen"]


@pytest.mark.parametrize(
    ("text", "is_end", "is_unambiguous"),
    [("rennt.“", True, True), ("Ja!", True, True), ("Dr.", True, False), ("Mai,", False, False)],
)
def test_sentence_end_predicates(text, is_end, is_unambiguous):
    assert (ends_sentence(text), ends_sentence_unambiguously(text)) == (is_end, is_unambiguous)


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Meier kam am 3. Mai, z. B. um 8 Uhr.", "Er sagte: „Gut!“", "(Das war 2004.)", "Ja"],
        ["Il dit : « Oui . »", "Vraiment ?", "Voir www.a.fr et 3.5 km."],
        ["他说：“好。”", "我们走吧！", "OK。"],
        ["Wait... what now?", "I live in the U.S.", "They do not."],
        [],
    ],
)
def test_text_is_split_at_sentence_boundaries(sentences):
    assert split_sentences(join_sentences(sentences)) == sentences
