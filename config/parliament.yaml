# Translation against interpretation in the European Parliament, German to English.
# docs/interpretation.md says where each corpus is published, and how to name the files.
description: Parliament speeches, against the translators and interpreters of Zhao et al. (2021)
source: de
target: en

corpora:
  europarl: {source: de-en/europarl.de.gz, target: de-en/europarl.en.gz}
  europarl-lc:
    source: de-en/europarl-lc.de.gz
    target: de-en/europarl-lc.en.gz
    tokenised: true
    lowercased: true
  ted: {source: de-en/ted.de.gz, target: de-en/ted.en.gz}
  news: {source: de-en/news.de.gz, target: de-en/news.en.gz}
  tatoeba: {source: de-en/tatoeba.de.gz, target: de-en/tatoeba.en.gz}
  web: {source: de-en/web.de.gz, target: de-en/web.en.gz, tokenised: true}
dev:
  lines: [1, 300]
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
  parliament: &test
    lines: [301, 1051]
    source: *german
    references: {translation: *translation, interpretation: *interpretation, interpretation-asr: *asr}
  # The same lines as a speech recogniser would give them, and then also without sentence ends.
  raw: {<<: *test, condition: raw}
  stream: {<<: *test, condition: stream}

style:
  file: interpretation/eptic-en.tsv
  transcripts: {file: interpretation/eptic-en.tsv}
  round_trip: {back: reta, training: {steps: 3000, learning_rate: 0.015, dropout: 0.05}}
  tuning: {lines: [1, 300], translation: *translation, interpretation: *interpretation}

vocabulary: {size: 6000}
training: {steps: 1500, learning_rate: 0.005, dropout: 0.05}
systems:
  reta:
    training: {steps: 7000, learning_rate: 0.015}
  fretna: {teacher: reta}
  fretna-t2i: {policy: fretna, teacher: reta, restyled: true}
  fretna-noise: {policy: fretna, teacher: reta, noise: 0.5}
  fretna-adapted:
    policy: fretna
    start_from: fretna
    adapt: {lines: [1, 200], source: *german, target: *interpretation}
    # Only 100 dev lines are left to tune on, so the sweep stays near fretna's setting.
    sweep: {confidence: [0.2, 0.25, 0.3], revise_above: [0.5]}

distillation: {beam: 2}
budget: {laal: 4.0, ne: 0.2, frozen: 10}
paraphrases: true
evaluation: {curve_points: 4, baseline: fretna}
resources: {threads: 1, shards: 2}
