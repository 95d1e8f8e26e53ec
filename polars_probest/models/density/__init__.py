"""A density model of many variables: a mixture of Chow-Liu trees.

- `marginal` maps the cells of one variable to at most 128 states; `binning` chooses those cells.
- `tables`, `lookup` and `mixture` hold the trees, and do exact inference on arrays of states.
- `fitting` draws a sample, on which `learning` and `structure` choose the trees. `counting` then
  counts all rows into them.
- `queries` and `rows` convert between frames and states. `filling` chooses imputed values, with
  the help of `regression` and `gaussian`.
- `loops` repeats the lookups and the counting in Numba, where `kernel` chooses it.
"""
