# usage: vector --config ends.yaml --config JOB.yaml < INPUT > OUTPUT
data_dir: .
api:
  enabled: false

sources:
  events:
    type: stdin # the file source never ends
    log_namespace: true # keeps Vector's own fields out of the documents
    decoding: { codec: json }

sinks:
  out:
    type: console
    inputs: [job]
    encoding: { codec: json }
