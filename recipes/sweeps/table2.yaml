# The paper's Table 2. Every revision has a row, also one that is worse than its draft.
title: Revisions, with and without the expected-reward loss
base: paper_cnndm
settings:
  decode.revisions: 4
  decode.reviser: generate
points:
  SeGRe: {}
  without L_er: {objective.er_weight: 0}
by_revision: true
