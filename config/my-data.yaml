# Your own experiment. Set the languages and the paths, and run:
#     simulflow run config/my-data.yaml
# Results go to results/my-data. docs/tutorial.md walks through it, and docs/config.md has all keys.
source: de
target: en

# Training text: two files with a sentence on each line, or one table, such as
# {file: data/memory.tmx}. Pairs that are also in dev or in a test set are removed.
corpora:
  main: {source: data/train.de, target: data/train.en}

# About 1,000 pairs on which each system's decoding is tuned.
dev: {source: data/dev.de, target: data/dev.en}

# The test sets, which the report scores.
tests:
  test: {source: data/test.de, target: data/test.en}

# Tuning selects the best BLEU within these limits: the latency in source words, the words erased per
# final word, and the percentage of sentences whose output does not change for five source words.
budget: {laal: 2.5, ne: 0.1, frozen: 5}

systems:
  # Translates the whole source again after each word.
  reta:
  # Is distilled from reta, and edits its previous output. `seeds: 3` would train it three times.
  fretna: {teacher: reta, training: {learning_rate: 0.005}}
  # A pretrained model needs no corpora, and `start_from` in place of `huggingface` fine-tunes it.
  # flan: {huggingface: google/flan-t5-base}

# These suit about 30,000 short sentences on a laptop. europarl.yaml has sizes for millions on GPUs.
vocabulary: {size: 4000}
model: {width: 128, encoder_layers: 3, decoder_layers: 3}
training: {steps: 3000}
