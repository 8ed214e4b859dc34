"""A synthetic German-English corpus that a tiny model learns in seconds."""

import random

ENGLISH_NUMBERS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
GERMAN_NUMBERS = ["eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun", "zehn"]
VERBS = {"sieht": "sees", "hört": "hears", "kennt": "knows", "sucht": "seeks"}


def generate_reordering_pairs(count, seed):
    """Yield (source, target, links). The verb is last in the source and second in the target."""
    rng = random.Random(seed)
    for _ in range(count):
        numbers, verb = rng.sample(range(10), rng.randint(2, 5)), rng.choice(list(VERBS))
        source = [*(GERMAN_NUMBERS[number] for number in numbers), verb]
        target = [ENGLISH_NUMBERS[number] for number in numbers]
        target.insert(1, VERBS[verb])
        links = [(0, 0), (len(numbers), 1), *((i, i + 1) for i in range(1, len(numbers)))]
        yield " ".join(source), " ".join(target), links
