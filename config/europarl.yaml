# The cluster-scale experiment: snakemake --profile slurm --configfile config/europarl.yaml
# It has been checked by a dry run only, and its training settings are untuned.
description: Europarl v10 (Koehn 2005), scored on the interpretation set of Zhao et al. (2021)
source: de
target: en

corpora:
  europarl:
    # Not pinned. The download's log prints the sha256 to add here.
    file: https://www.statmt.org/europarl/v10/training/europarl-v10.de-en.tsv.gz
    columns: [1, 2]
dev:
  lines: [1, 300]
  source: &german
    path: interpretation/clean-translation/test.de
    url: https://raw.githubusercontent.com/mingzi151/InterpretationData/1ff77054d2d4ba72b27d250be1cc2b0c53b09ee7/clean-translation/test.de
    sha256: b0069ba1768900f7f2c6cca05562b139f0e95ae318acf27ffe70a6a82cdd85b7
  references: &references
    translation:
      path: interpretation/clean-translation/test.en
      url: https://raw.githubusercontent.com/mingzi151/InterpretationData/1ff77054d2d4ba72b27d250be1cc2b0c53b09ee7/clean-translation/test.en
      sha256: 4894a7dc52af90c28a3bada5ce16649a1177c645f8f9201d5d4f357ba8ba5b38
    interpretation:
      path: interpretation/clean-interpretation/test.en
      url: https://raw.githubusercontent.com/mingzi151/InterpretationData/1ff77054d2d4ba72b27d250be1cc2b0c53b09ee7/clean-interpretation/test.en
      sha256: 912a191f64de66074fa35cc7f5a11882129a8fce38a724dc82c4e078672b4ee8
    interpretation-asr:
      path: interpretation/noised-interpretation/test.en
      url: https://raw.githubusercontent.com/mingzi151/InterpretationData/1ff77054d2d4ba72b27d250be1cc2b0c53b09ee7/noised-interpretation/test.en
      sha256: 4eec4cd73793e38e344e623703be97e24040fe7cd352ed88738fc3e09cd80b18
tests:
  interpretation:
    lines: [301, 1051]
    source: *german
    references: *references

vocabulary: {size: 32000}
model: {width: 512, heads: 8, feed_forward: 2048, encoder_layers: 6, decoder_layers: 6}
training: {steps: 40000, batch_pieces: 12000, batches_per_step: 4, learning_rate: 0.005, validations: 20}
systems:
  reta:
  fretna:
    teacher: reta
    training: {steps: 20000, learning_rate: 0.002}

budget: {laal: 4.0, ne: 0.2, frozen: 10}
paraphrases: true
distillation: {runtime: cuda}
resources: {gpus: 4, threads: 16, shards: 16}
