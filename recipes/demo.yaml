# Every stage on the real bart-base in a few minutes, with 36 short model-written articles.
# It shows the machinery. So few articles say nothing about the method.
output_dir: runs/demo
model:
  name: facebook/bart-base
data:
  train: $RECIPE_DIR/demo_data
  validation: $RECIPE_DIR/demo_data
  test: $RECIPE_DIR/demo_data
  skip_blank: true
  truncation: head
mle:
  epochs: 4
candidates:
  count: 8
train:
  epochs: 2
  batch_size: 4
decode:
  revisions: 2
  min_length: 12
  max_length: 48
