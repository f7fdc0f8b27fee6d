# usage: JOB=filter INPUT=events.ndjson THREADS=-1 benthos run jobs.yaml
http:
  enabled: false
logger:
  level: "off"
metrics:
  none: {}

input:
  batched:
    child:
      file:
        paths: ["${INPUT}"]
        auto_replay_nacks: false # it would keep a copy of each message
        scanner:
          switch:
            - re_match_name: '\.tar\.gz$'
              scanner:
                decompress: { algorithm: gzip, into: { tar: {} } }
            - scanner:
                lines: {}
    policy:
      count: 1000
      period: 10ms # or the last batch would never leave

pipeline:
  threads: ${THREADS}
  processors:
    - resource: ${JOB}
    # One write for each batch: the file output has no buffer.
    - archive: { format: lines }

output:
  file:
    path: out.ndjson

processor_resources:
  - label: filter
    mapping: root = if this.request.status < 400 { deleted() }

  - label: edit
    mutation: |
      root.total = this.price * this.quantity
      root.user.email = deleted()

  - label: reshape
    mapping: |
      root.id = this.id
      root.user = this.user.id
      root.path = this.request.path
      root.total = this.price * this.quantity

  # Each message must see what the one before it has stored, so this takes one thread.
  - label: aggregate
    for_each:
      - mutation: |
          meta user = this.user.id
          meta quantity = this.quantity
      - cache: { resource: totals, operator: get, key: "${! @user }" }
      - mapping: |
          let total = if errored() { { "count": 0, "quantity": 0 } } else { this }
          root = { "count": $total.count + 1, "quantity": $total.quantity + @quantity }
      - cache: { resource: totals, operator: set, key: "${! @user }", value: "${! content() }" }

cache_resources:
  - label: totals
    memory:
      compaction_interval: "" # nothing expires
