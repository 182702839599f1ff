# The few-shot experiment of docs/results.md, sized for a CPU. That page says how to make the folder `data`.
output_dir: runs/cnndm_128
model:
  name: facebook/bart-large-cnn
  dropout: 0
data:
  train: data
  limit:
    train: 128
  truncation: head
candidates:
  count: 8
train:
  epochs: 1
  batch_size: 4
  micro_batch_tokens: 1024
  freeze: encoder
decode:
  revisions: 2
