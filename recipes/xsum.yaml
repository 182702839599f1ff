# XSum with the project's own defaults. Ranking methods peak within five epochs on this data.
output_dir: runs/xsum
model:
  name: facebook/bart-large-xsum
data:
  train: EdinburghNLP/xsum
  validation: EdinburghNLP/xsum
  test: EdinburghNLP/xsum
  skip_blank: true
  truncation: head
  overlap: keep                # published scores are over these splits as they are
train:
  epochs: 5
validation:
  patience: 10
