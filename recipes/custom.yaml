# Your own data:
#   segre run custom data.train=train.jsonl data.validation=validation.jsonl data.test=test.jsonl
# An MLE stage first teaches the model your kind of summary, and its best model writes the candidates.
output_dir: runs/custom
model:
  name: facebook/bart-large-cnn
data:
  skip_blank: true
mle:
  epochs: 5
train:
  epochs: 5
validation:
  patience: 3
decode:
  lengths_from_data: true
