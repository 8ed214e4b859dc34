# flan-t5-base, fine-tuned to stream European Parliament speeches from German to English.
# docs/interpretation.md says where each corpus is published, and how to name the files.
description: Parliament speeches, against the translators and interpreters of Zhao et al. (2021)
source: de
target: en

corpora:
  europarl: {source: de-en/europarl.de.gz, target: de-en/europarl.en.gz}
  europarl-st: {file: speech/text/europarl-st.de-en.tsv.gz}
dev:
  lines: [1, 150]
  source: &german
    path: interpretation/clean-translation/test.de
    url: https://raw.githubusercontent.com/mingzi151/InterpretationData/1ff77054d2d4ba72b27d250be1cc2b0c53b09ee7/clean-translation/test.de
    sha256: b0069ba1768900f7f2c6cca05562b139f0e95ae318acf27ffe70a6a82cdd85b7
  references: # The first is the one that settings are tuned for.
    interpretation: &interpretation
      path: interpretation/clean-interpretation/test.en
      url: https://raw.githubusercontent.com/mingzi151/InterpretationData/1ff77054d2d4ba72b27d250be1cc2b0c53b09ee7/clean-interpretation/test.en
      sha256: 912a191f64de66074fa35cc7f5a11882129a8fce38a724dc82c4e078672b4ee8
    translation: &translation
      path: interpretation/clean-translation/test.en
      url: https://raw.githubusercontent.com/mingzi151/InterpretationData/1ff77054d2d4ba72b27d250be1cc2b0c53b09ee7/clean-translation/test.en
      sha256: 4894a7dc52af90c28a3bada5ce16649a1177c645f8f9201d5d4f357ba8ba5b38
    interpretation-asr: &asr
      path: interpretation/noised-interpretation/test.en
      url: https://raw.githubusercontent.com/mingzi151/InterpretationData/1ff77054d2d4ba72b27d250be1cc2b0c53b09ee7/noised-interpretation/test.en
      sha256: 4eec4cd73793e38e344e623703be97e24040fe7cd352ed88738fc3e09cd80b18
tests:
  parliament:
    lines: [301, 1051]
    source: *german
    references: {translation: *translation, interpretation: *interpretation, interpretation-asr: *asr}

style:
  file: interpretation/eptic-en.tsv
  tuning: {lines: [151, 300], translation: *translation, interpretation: *interpretation}

systems:
  flan:
    start_from: google/flan-t5-base
    training: {steps: 300}
    sweep: &sweep {confidence: [0.3], bias: [0.4], final_bias: [0.4], mask: [0]}
  flan-t2i:
    start_from: flan
    restyled: true
    rewrite: true
    training: {steps: 40}
    sweep: *sweep

budget: {laal: 4.0, ne: 0.2, frozen: 10}
evaluation: {curve_points: 0}
resources: {shards: 2}
