# CNN/DailyMail with the project's own defaults. Ranking methods peak within an epoch on this data.
output_dir: runs/cnndm
model:
  name: facebook/bart-large-cnn
data:
  train: abisee/cnn_dailymail
  validation: abisee/cnn_dailymail
  test: abisee/cnn_dailymail
  config: 3.0.0
  skip_blank: true
  truncation: head
  overlap: keep                # published scores are over these splits as they are
train:
  epochs: 1
validation:
  patience: 5
