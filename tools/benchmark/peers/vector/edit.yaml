transforms:
  job:
    type: remap
    inputs: [events]
    source: |
      .total = to_float!(.price) * int!(.quantity)
      del(.user.email)
