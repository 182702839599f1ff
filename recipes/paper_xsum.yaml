# The paper as printed, on XSum.
base: paper_cnndm
output_dir: runs/paper_xsum
model:
  name: facebook/bart-large-xsum
data:
  train: EdinburghNLP/xsum
  validation: EdinburghNLP/xsum
  test: EdinburghNLP/xsum
  config: null
