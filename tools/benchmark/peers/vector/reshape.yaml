transforms:
  job:
    type: remap
    inputs: [events]
    source: |
      total = to_float!(.price) * int!(.quantity)
      . = { "id": .id, "user": .user.id, "path": .request.path, "total": total }
