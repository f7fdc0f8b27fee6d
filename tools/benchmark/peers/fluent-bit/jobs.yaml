# usage: JOB=filter fluent-bit -c jobs.yaml < INPUT
service:
  flush: 0.2
  grace: 1
  log_level: error
  http_server: off

pipeline:
  inputs:
    - name: stdin
      buffer_size: 128kb
      threaded: true
  filters:
    - name: lua
      match: "*"
      script: jobs.lua
      call: ${JOB}
  outputs:
    - name: file
      match: "*"
      file: out.ndjson
      format: plain
      workers: 1
