# Two students that differ only in whether their teacher follows the source's order.
description: Multi30k image captions (Elliott et al. 2016)
source: de
target: en

corpora:
  multi30k:
    source:
      path: multi30k/train.de.gz
      url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.de.gz
      sha256: 726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6
    target:
      path: multi30k/train.en.gz
      url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.en.gz
      sha256: d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f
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
    training: {steps: 2000, validations: 1}
    sweep: {confidence: [0.4], agreement: [1]}
  fretna: &student
    teacher: reta
    training: {steps: 400, learning_rate: 0.005, validations: 1}
    sweep: {confidence: [0.3, 0.45, 0.6, 0.75], revise_above: [0.55]}
  fretna-ordered: {<<: *student, policy: fretna, source_order: true}

distillation: {beam: 1}
budget: {laal: 2.0, dal: 3.0, ne: 0.07, frozen: 4}
evaluation: {curve_points: 4, baseline: fretna}
resources: {threads: 1}
