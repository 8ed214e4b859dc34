"""Small style models and their training data."""

import random

from simulflow.style.constraints import MeaningGuard
from simulflow.style.data import build_clean_pairs
from simulflow.style.learning import learn_style
from simulflow.style.rewriter import Rewriter
from simulflow.style.rules import RULE_FEATURE_COUNT, RewriteRule

TOPICS = "fish trade energy water health roads farms banks schools ports mines taxes".split()  # noqa: SIM905
ADVERBS = ["strongly", "really", "clearly", "plainly", "surely", "firmly"]
VERBS = ["support", "oppose", "discuss", "need"]
GUARD = MeaningGuard.from_language("en", None, ["however", "therefore", "the", "we", "it", "but"])


def build_rewriter(replacements, guard=GUARD, spellings=None):
    """Return a rewriter that applies each of `replacements` (old to new) wherever it is allowed."""
    features = [1] * RULE_FEATURE_COUNT
    rules = [RewriteRule(old, new, 3, "pairs", features) for old, new in replacements.items()]
    return Rewriter(guard.language, rules, {"constant": 1}, spellings or {}, guard, [])


def train_from_template(template, language="en", **options):
    """Train on one speech per topic. `template` is "translation|interpretation"; @ is the topic."""
    rows = [[*template.replace("@", topic).split("|"), topic] for topic in TOPICS]
    return learn_style(build_clean_pairs(rows), language, **options)


def rewrite_text(rewriter, text):
    return rewriter.rewrite([text])[0].text


def generate_adverb_pairs(count, seed):
    """Yield (translation, interpretation) pairs in which the interpretation omits the adverbs."""
    rng = random.Random(seed)
    for _ in range(count):
        verbs, topics, adverbs = (rng.sample(words, 2) for words in (VERBS, TOPICS, ADVERBS))
        clauses = zip(adverbs, verbs, topics, strict=True)
        written = " and ".join(f"we {adverb} {verb} the {topic}" for adverb, verb, topic in clauses)
        spoken = " ".join(word for word in written.split() if word not in ADVERBS)
        yield f"{written.capitalize()}.", f"{spoken.capitalize()}."


def train_on_adverb_pairs(count, **options):
    pairs = generate_adverb_pairs(count, 0)
    rows = [[*pair, str(index // 5)] for index, pair in enumerate(pairs)]
    return learn_style(build_clean_pairs(rows), "en", **options)
