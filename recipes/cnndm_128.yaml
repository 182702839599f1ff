# The few-shot experiment of docs/results.md, sized for a CPU. That page says how to make the folder `data`.
output_dir: runs/cnndm_256
model:
  name: facebook/bart-large-cnn
  dropout: 0
data:
  train: data
  validation: data
  test: data
  truncation: head
train:
  epochs: 1
  batch_size: 4
  freeze: encoder
validation:
  revisions: 2
  step_0_competes: false       # a row is the trained model, even if it is worse
