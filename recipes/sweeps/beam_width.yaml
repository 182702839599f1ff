# The paper's Figure 7. For XSum: segre sweep beam_width base=paper_xsum
title: The number of candidates in training
base: paper_cnndm
settings:
  decode.beams: 16
grid:
  candidates.count: [4, 8, 16, 32, 64]
