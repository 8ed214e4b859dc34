# The policies on Multi30k German to English, along their quality, latency and flicker curves.
description: Multi30k image captions (Elliott et al. 2016, Barrault et al. 2018)
source: de
target: en

corpora:
  multi30k:
    source:
      path: multi30k/train.de.gz
      url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.de.gz
      sha256: 726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6
    target: &english
      path: multi30k/train.en.gz
      url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.en.gz
      sha256: d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f
pivots:
  fr:
    source:
      path: multi30k/train.fr.gz
      url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.fr.gz
      sha256: 622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c
    target: *english
  cs:
    source:
      path: multi30k/train.cs.gz
      url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.cs.gz
      sha256: a65adb8b32e3bc664f21ecba7a6e7f6950fd1f405e135f7c312faabdb6255077
    target: *english
dev:
  source:
    path: multi30k/val.de.gz
    url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/val.de.gz
    sha256: f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a
  target:
    path: multi30k/val.en.gz
    url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/val.en.gz
    sha256: 14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28
tests:
  test2016:
    source:
      path: multi30k/test_2016_flickr.de.gz
      url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/test_2016_flickr.de.gz
      sha256: 9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8
    target:
      path: multi30k/test_2016_flickr.en.gz
      url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/test_2016_flickr.en.gz
      sha256: 611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9

systems:
  reta:
    training: {steps: 2000}
  fretna:
    teacher: reta
    training: {steps: 1000, learning_rate: 0.005}
  levt:
    network: fretna
  # One network with the positional bias, and without it.
  fretna-parallel:
    teacher: reta
    training: {steps: 2000, learning_rate: 0.008, prefix_share: 0.6}
    sweep:
      <<: &unbiased
        confidence: [0.4, 0.55, 0.62, 0.7]
        revise_above: [0.5, 0.8]
        eos_penalty: [0.5, 1.5]
      placeholder_bias: [3]
      deletion_bias: [3]
  fretna-parallel-unbiased:
    network: fretna-parallel
    sweep: *unbiased
  alignatt:
    network: reta
  waitk:
    training: {steps: 2000}
  gsimt: &student
    teacher: reta
    start_from: waitk
    training: {steps: 1000, learning_rate: 0.005}
  # The control for gsimt, with the same start, data and steps.
  waitk-distilled: {<<: *student, policy: waitk}

budget: {laal: 2.5, ne: 0.1, frozen: 5}
paraphrases: true
evaluation: {curve_points: 8, baseline: waitk}
resources: {shards: 2}
