# The paper as printed (its section 5.3), on CNN/DailyMail. docs/method.md says where the defaults differ, and why.
base: cnndm
output_dir: runs/paper_cnndm
model:
  revision_memory: draft       # Eq. 4
candidates:
  count: 16
objective:
  name: segre
  er_weight: 1                 # Eq. 14
  nll_weight: 0.05
  nll_reduction: sum           # Eq. 2
  lexical_reward: new_tokens   # Eq. 7
  semantic_share: 0.5          # Eq. 8
  scale: 1                     # Eq. 10
  alpha: 0
  momentum: 0.5                # Eq. 12
train:
  steps: 100000
  batch_size: 16
  lr: 2e-3
  warmup: 3000
validation:
  patience: null
decode:
  beams: 16
  revisions: 3
  reviser: generate
