# Does a photo help? Multi30k English to German, with the systems of Huang et al. (2016), and a
# LevT that has the photo from the first word on. docs/images.md says how to get the photos.
description: Multi30k image captions (Elliott et al. 2016), with photos from Flickr30k
source: en
target: de

corpora:
  multi30k:
    source:
      path: multi30k/train.en.gz
      url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.en.gz
      sha256: d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f
    target:
      path: multi30k/train.de.gz
      url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.de.gz
      sha256: 726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6
    images:
      path: multi30k/train.txt
      url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/image_splits/train.txt
      sha256: 97ee57e160a46c7d0e75298ebf57967e1245698a6f8806436ff07e61d1a41221
dev:
  source:
    path: multi30k/val.en.gz
    url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/val.en.gz
    sha256: 14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28
  target:
    path: multi30k/val.de.gz
    url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/val.de.gz
    sha256: f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a
  images:
    path: multi30k/val.txt
    url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/image_splits/val.txt
    sha256: db26f03eaf833ec47bfaea129ed053b68cbcfc5d1f9a09c4cdf7c88fbfea7108
tests:
  test2016:
    source:
      path: multi30k/test_2016_flickr.en.gz
      url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/test_2016_flickr.en.gz
      sha256: 611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9
    target:
      path: multi30k/test_2016_flickr.de.gz
      url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/test_2016_flickr.de.gz
      sha256: 9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8
    images:
      path: multi30k/test_2016_flickr.txt
      url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/image_splits/test_2016_flickr.txt
      sha256: 871e8ecafc66fb13e044ecccf669d04a865b4c58553227df86b933f0337a1563
images:
  photos: multi30k/images.tar
  # For photos of 224 x 224. Larger ones gain from the default sizes.
  region_size: 128
  detection_size: 320

training: {steps: 1500, validations: 3}
systems:
  text-only: &lstm
    rescore: true
    model: {width: 128, encoder_layers: 1, decoder_layers: 1}
    training: {prefix_share: 0, dropout: 0.2}
  image-global: *lstm
  image-regions: *lstm
  image-threads: *lstm
  fretna:
  fretna-image: {policy: fretna, model: {image: first}}

budget: {laal: 2.5, ne: 0.1, frozen: 5}
paraphrases: true
evaluation: {curve_points: 2}
resources: {threads: 1, shards: 2}
