# The four rows of the poster's table.
title: Transformer, pointer, coverage and blocking
base: pointer
points:
  Transformer: {model.pointer: false}
  pointer: {model.pointer: true}
  pointer + coverage: {model.pointer: true, objective.coverage_weight: 1}
  pointer + 2-gram blocking: {model.pointer: true, decode.no_repeat_ngram: 2}
