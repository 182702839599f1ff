# A pointer-generator Transformer from scratch, with a vocabulary of words, on 40,000 CNN/DailyMail articles: the
# setting of Deaton, Jacobs and Kenealy's poster. It gives no sizes, so they are See et al.'s and Transformer-base's.
base: cnndm
output_dir: runs/pointer
model:
  name: from_scratch
  pointer: true
  scratch:
    tokens: words
    vocabulary: 50000
data:
  limit:
    train: 40000
  lowercase: true
  max_source_length: 400
  max_summary_length: 100
objective:
  name: mle
  label_smoothing: 0.1
train:
  epochs: 20
decode:
  min_length: 35
  max_length: 100
