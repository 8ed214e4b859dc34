# The demo. Its corpus is synthetic: a small grammar generates it into resources/demo/, so it needs
# no network and no data. Its scores say nothing about translation quality.
# For your own experiment, see README.md in this directory.
description: synthetic parliament-like sentences
source: de
target: en

corpora:
  parliament: {source: resources/demo/train.de, target: resources/demo/train.en}
pivots:
  fr: {source: resources/demo/pivot.fr, target: resources/demo/pivot.en}
style: {file: resources/demo/style.tsv}
dev: {source: resources/demo/dev.de, target: resources/demo/dev.en}
tests:
  test:
    source: resources/demo/test.de
    references:
      translation: resources/demo/test.en
      interpretation: resources/demo/test.interpreted.en

vocabulary: {size: 800}
model: {width: 64, heads: 2, feed_forward: 128, encoder_layers: 2, decoder_layers: 2}
training: {steps: 250, batch_pieces: 700, dropout: 0, validations: 2}
systems:
  reta: {restyled: true}
  fretna:
    teacher: reta
    training: {learning_rate: 0.01}

budget: {laal: 5.0, ne: 0.1, frozen: 5}
paraphrases: true
resources: {threads: 1}
