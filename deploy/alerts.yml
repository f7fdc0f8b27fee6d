# Prometheus rules for a scrape job named luastream. See docs/operations.md.
groups:
  - name: luastream
    rules:
      - alert: LuastreamDown
        # A pipeline that stops at the same message after each restart is up now and then.
        expr: avg_over_time(up{job="luastream"}[5m]) < 0.5

      - alert: LuastreamNotReady
        expr: luastream_ready == 0
        for: 5m

      - alert: LuastreamFallsBehind
        expr: >
          sum by (group, topic) (luastream_kafka_lag_messages) > 10000
          and sum by (group, topic) (deriv(luastream_kafka_lag_messages[10m])) >= 0
        for: 10m

      - alert: LuastreamDeadLetters
        expr: increase(luastream_dead_letters_total[15m]) > 0

      - alert: LuastreamStepFails
        expr: rate(luastream_step_failed_total[5m]) / rate(luastream_step_in_total[5m]) > 0.01
        for: 10m

      - alert: LuastreamReloadFailed
        expr: increase(luastream_reloads_total{result="failed"}[15m]) > 0

      - alert: LuastreamMemory
        expr: >
          sum by (instance) (luastream_resident_bytes)
          - sum by (instance) (luastream_budget_bytes) > 512 * 2 ^ 20
        for: 15m
