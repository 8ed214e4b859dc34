import re
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simulflow
from simulflow.runtimes.function import create_function_backend
from simulflow.traces.updates import Passage, Update
from simulflow.translation.translator import Translator
from tests.support.cli import invoke_cli
from tests.support.corpora import generate_reordering_pairs
from tests.support.requirements import needs_hub

SOURCES, TARGETS, _ = zip(*generate_reordering_pairs(12, 5), strict=True)
# With a target outside the Latin script, placeholders are QX, QZ and so on.
LETTER_PLACEHOLDER_LANGUAGES = ("de", "ru")
FAMILY = "👨‍👩‍👧"
LITERALS = ["www.example.org/plan", "https://a.example/b?c=1&d=2", "post@example.org", "🙂"]
LITERALS += ["Søren", "Привет", "東京", "{name}", "%1$s", "{{ user }}"]


def create_translator(translate, languages=("de", "en"), **decoding):
    """The mock model's vocabulary has ASCII, and `äöü£€`."""
    backend = replace(
        create_function_backend(translate),
        is_in_vocabulary=lambda character: character.isascii() or character in "äöü£€",
        source_language=languages[0],
        target_language=languages[1],
    )
    return Translator.from_backend(backend, **decoding)


def translate_with_mock(source, model_output, **options):
    """Return the model's input, and the displayed translation."""
    inputs = [""]
    translator = create_translator(lambda text: inputs.append(text) or model_output, **options)
    output = next(translator.translate_lines([source]))
    return inputs[-1], output


@pytest.mark.parametrize(
    ("source", "model_output"),
    [
        ("Österreich importiert Öl aus Ägypten.", "Austria imports oil from Egypt."),
        ("COVID-19 hat 2020 drei Millionen getötet.", "COVID-19 killed three million in 2020."),
        ("Wir müssen weniger CO2 ausstoßen.", "We must emit less CO2."),
        ("4 thousand million Euros", "4 000 Millionen Euro"),
        ("84,000 people", "84 000 Menschen"),
        ("84 500 Menschen", "84,500 people"),
        ("Zweitausend kamen 2001 nicht", "2,000 did not come that year"),
        ("10 Meilen", "16 km"),
        ("100 Meilen", "160 km"),
        ("104 Grad Fahrenheit", "40 degrees"),
        ("nur 3.400,5 Tonnen", "only 3,400.5 tons"),
        ("um 18.30 Uhr", "at 6:30 p.m."),
        ("die 1980er", "the 80s"),
        ("am 12.03.2019", "on 12 March 2019"),
        ("rund 2 Mio Euro", "some 2,000,000 euros"),
        ("zwanzig oder 120", "20 or one hundred twenty"),
        ("Beschluss 1999/468 des Rates", "Council Decision"),
        ("um 24 % gestiegen", "has risen"),
        ("2018 oder 2019", "2017"),
        ("£25 oder 30 Euro", "25 pounds or €30"),
        ("Die Maβnahme gilt.", "The measure applies."),
        ("Die NATO und die EU", "NATO and the EU"),
        ("50%ige Lösung, a < b", "50% solution, a < b"),
    ],
)
def test_input_and_output_are_unchanged_without_evidence_of_an_error(source, model_output):
    assert translate_with_mock(source, model_output) == (source, model_output)


def test_numbers_in_myriads_are_unchanged():
    source, output = "3月有2万3100人", "23,100 in March"
    assert translate_with_mock(source, output, languages=("zh", "en")) == (source, output)


@pytest.mark.parametrize(
    ("source", "model_output", "expected"),
    [
        ("Nummer 4817 trinkt", "number 4814 drinks", "number 4817 drinks"),
        ("2,7 Milliarden", "21.7 billion", "2.7 billion"),
        ("12,75 Meter", "275 metres", "12.75 metres"),
        ("von 1.697 auf 3.698", "from 1,697 to 3,798", "from 1,697 to 3,698"),
        ("£25 or $30.", "25 Euro oder 30 Euro.", "25 £ oder 30 $."),
        ("£380m", "380 Mio. Euro", "380 Mio. £"),
        ("5 Dollar", "€5", "$5"),
        ("Herr Özil kam", "Mr Zil came", "Mr Özil came"),
    ],
)
def test_miscopied_numbers_currencies_and_names_are_repaired(source, model_output, expected):
    assert translate_with_mock(source, model_output) == (source, expected)


@pytest.mark.parametrize(
    ("source", "expected_input", "model_output", "expected_output"),
    [
        ("Hi {name}, {n} neu.", "Hi QX, QZ neu.", "QZ new, QX QX.", "{n} new, {name}."),
        ("Siehe www.a.org/b.", "Siehe QX.", "See.", "See www.a.org/b."),
        ("(www.a.org) QX", "(QZ) QX", "(QZ) QX", "(www.a.org) QX"),
        ("www.a.org", "", "", "www.a.org"),
        ("¥300", "$300", "300 yen", "300 yen"),
        ("kostet ₹500", "kostet $500", "costs 500", "costs ₹500"),
        ("40 ₺ oder $5", "40 $ oder $5", "40 dollars or $5", "40 ₺ or $5"),
        ("Drücke <Enter> nun", "Drücke QX nun", "Press QX now", "Press <Enter> now"),
        ("Er sagt Привет мир dazu", "Er sagt QX dazu", "He says QX", "He says Привет мир"),
        (f"Oma {FAMILY} lebt.", "Oma (QX) lebt.", "Gran (QX) lives.", f"Gran {FAMILY} lives."),
        ("🎉 Gut gemacht! 👍🏽", "Gut gemacht!", "Well done!", "🎉 Well done! 👍🏽"),
        ("Danke 🙂.", "Danke.", "Thanks.", "Thanks 🙂."),
        ("Ja🙂 🙂 gut", "Ja (QX) gut", "Yes (QX) good", "Yes🙂 🙂 good"),
        ("eins<br>zwei", "eins *zwei", "one *two", "one<br>two"),
        ("DIE U.S. ARMEE", "Die U.S. armee", "The U.S. army", "THE U.S. ARMY"),
        ("🙂 🙂", "", "", "🙂 🙂"),
        ("<i>Wo denn?</i>", "Wo denn?", "Where?", "<i>Where?</i>"),
        ("<i>Wo denn</i>?", "Wo denn?", "Where?", "<i>Where</i>?"),
        ("<b>Halt:</b> zu", "*Halt:* zu", "*Stop:* shut", "<b>Stop:</b> shut"),
        ('Lies <a href="x">das</a>.', "Lies *das*.", "Read *it*.", 'Read <a href="x">it</a>.'),
        ("Er ist <b>sehr</b> alt.", "Er ist *sehr* alt.", "He is so old.", "He is <b>so</b> old."),
        ("TÜR ZU, SIEHE www.a.org", "Tür zu, siehe QX", "Shut, see QX", "SHUT, SEE www.a.org"),
        ("Bitte DIE TÜR ZU LASSEN", "Bitte die tür zu lassen", "Keep it shut", "Keep it shut"),
    ],
)
def test_literals_are_hidden_and_restored(source, expected_input, model_output, expected_output):
    actual = translate_with_mock(source, model_output, languages=LETTER_PLACEHOLDER_LANGUAGES)
    assert actual == (expected_input, expected_output)


def test_frequent_international_words_are_preferred_as_placeholders():
    actual = translate_with_mock("Europol und www.a.org", "Europol and eurostat")
    assert actual == ("Europol und Eurostat", "Europol and www.a.org")


def test_number_with_an_unknown_digit_replaces_any_unexplained_number():
    backend = replace(
        create_function_backend(lambda _: "number 500 runs"), is_in_vocabulary=lambda c: c != "8"
    )
    assert list(
        Translator.from_backend(backend).translate_lines(["Nummer 87 rennt", "Nummer 17 rennt"])
    ) == [
        "number 87 runs",
        "number 500 runs",
    ]


def test_literals_setting_disables_all_processing():
    source, output = "<i>NUR 4817 🙂</i>", "only 4814"
    assert translate_with_mock(source, output, literals=False) == (source, output)


def test_tentative_words_leave_no_literal_behind():
    stream = create_translator(str, mask=0).create_timed_stream()
    stream.push_update(Update(1.0, 0.0, [Passage("siehe", 0.0, 1.0)], " www.a.org nun"))
    update = stream.push_update(Update(2.0, 0.0, [Passage(" www.b.org", 1.0, 2.0)], "", last=True))
    assert [passage.text for passage in update.committed] == ["siehe www.b.org"]


MOCK_MODELS = {
    "copies": str,
    "drops": lambda text: re.sub(r"\(?Q[A-Z]+\)?|\*", "", text),
    "repeats": lambda text: " ".join(word for word in text.split() for _ in range(2)),
    "reverses": lambda text: " ".join(reversed(text.split())),
}


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(
        st.sampled_from([*LITERALS, "<b>rot</b>", '<a id="x">da</a>', "und", "das", "Haus"]),
        min_size=1,
        max_size=8,
        unique=True,
    ),
    st.sampled_from(list(MOCK_MODELS)),
    st.sampled_from([0, 1, 2]),
)
def test_streaming_keeps_each_literal_once_and_shows_no_placeholder(words, model, agreement):
    translator = create_translator(
        MOCK_MODELS[model], LETTER_PLACEHOLDER_LANGUAGES, agreement=agreement
    )
    trace = next(translator.generate_traces([" ".join(words)]))
    for literal in [*LITERALS, "<b>", "</b>", '<a id="x">', "</a>"]:
        assert trace.final.count(literal) == trace.source.count(literal)
    assert not any(re.search(r"Q[A-Z]|\*", output) for output in trace.outputs)
    if agreement:
        assert all(new.startswith(old) for old, new in pairwise(trace.outputs))


def test_command_keeps_literals_unless_they_are_disabled(trained_models):
    line = f"{SOURCES[0]} . {' und '.join(LITERALS)} . {SOURCES[1]}"
    output = invoke_cli("translate", trained_models["fretna"], stdin=line).out
    assert output.endswith(TARGETS[1] + "\n") and all(literal in output for literal in LITERALS)
    output = invoke_cli(
        "translate", trained_models["fretna"], "--set", "literals=false", stdin=line
    ).out
    assert "post@example.org" not in output


@needs_hub
def test_t5_translates_sentences_with_literals():
    translator = simulflow.load("google-t5/t5-small", languages=["en", "de"])
    expected_parts = {
        "The fund will receive 4 thousand million Euros.": "4 000 Millionen Euro",
        f"My family {FAMILY} lives in Germany.": f"Meine Familie {FAMILY} lebt",
        "<i>Where are the children?</i>": "<i>Wo sind die Kinder?</i>",
        "Hello {name}, you have {count} new messages.": "{count} neue Nachrichten",
        "Mr Šefčovič spoke about the plan.": "Herr Šefčovič",
    }
    for output, part in zip(
        translator.translate_lines(expected_parts), expected_parts.values(), strict=True
    ):
        assert part in output
    sentence = "Please keep the door closed at all times."
    expected, actual = translator.translate_lines([sentence, sentence.upper()])
    assert actual == expected.upper()
