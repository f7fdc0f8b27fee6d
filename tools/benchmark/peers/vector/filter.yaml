transforms:
  job:
    type: filter
    inputs: [events]
    condition: int!(.request.status) >= 400
