# The paper's Figure 6. For XSum: segre sweep lambda base=paper_xsum
title: The weight of the expected-reward loss (λ)
base: paper_cnndm
settings:
  objective.nll_reduction: sum
  objective.nll_weight: 1
grid:
  objective.er_weight: [0.1, 1, 10, 100, 200]
marks:
  section 5.3: 20    # which puts 0.05 on the NLL
