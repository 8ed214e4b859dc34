# A cascade of Whisper and flan-t5-base beside Whisper's own translation, on German speeches.
# docs/speech.md says what the directories contain. They can be under SIMULFLOW_DATA.
description: European Parliament speeches from Europarl-ST (Iranzo-Sánchez et al. 2020)
source: de
target: en

dev: speech/de-en/dev
tests:
  speeches: speech/de-en/test
speech: {recogniser: openai/whisper-base}

systems:
  cascade:
    huggingface: google/flan-t5-base
    # `final_bias` keeps the displayed words when a sentence ends, which lowers latency and flicker.
    sweep: {bias: [0.25], final_bias: [0.25], mask: [1]}
  whisper: {recogniser: openai/whisper-base}

budget: {yaal: 3500}
evaluation: {curve_points: 0}
resources: {shards: 2}
