# Each alert is quiet, fires and clears, while no other fires. A sample is a minute.
rule_files: [../../deploy/helm/toolfan/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: ToolfanDown
    interval: 1m
    input_series:
      - series: toolfan_turns_limit{instance="replaced"}
        values: 1x2 stale
      - series: toolfan_turns_limit{instance="new"}
        values: 1x10 stale _x9 1x10
    promql_expr_test:
      - expr: &firing count by (alertname, job, gen_ai_tool_name, reason, setting) (ALERTS{alertstate="firing"})
        eval_time: 10m
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { value: 1, labels: '{alertname="ToolfanDown"}' }
      - { expr: *firing, eval_time: 25m }

  - name: ToolfanTurnsRefused
    interval: 1m
    input_series:
      - series: toolfan_turns_refused_total{reason="overloaded"}
        values: 0x10 3x20
      - series: toolfan_turns_refused_total{reason="malformed"}
        values: 0+9x30
    promql_expr_test:
      - { expr: *firing, eval_time: 10m }
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - { value: 1, labels: '{alertname="ToolfanTurnsRefused", reason="overloaded"}' }
      - { expr: *firing, eval_time: 20m }

  - name: ToolfanNoWorker
    interval: 1m
    input_series:
      - series: toolfan_calls_total{gen_ai_tool_name="pay", outcome="unavailable"}
        values: 0x10 1x20
    promql_expr_test:
      - { expr: *firing, eval_time: 10m }
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - { value: 1, labels: '{alertname="ToolfanNoWorker", gen_ai_tool_name="pay"}' }
      - { expr: *firing, eval_time: 20m }

  - name: ToolfanNatsUnreachable
    interval: 1m
    input_series:
      - series: toolfan_nats_connected
        values: 1x3 0 1x5 0x5 1x10
    promql_expr_test:
      - { expr: *firing, eval_time: 4m }
      - expr: *firing
        eval_time: 14m
        exp_samples:
          - { value: 1, labels: '{alertname="ToolfanNatsUnreachable"}' }
      - { expr: *firing, eval_time: 20m }

  - name: ToolfanWriteInDoubt
    interval: 1m
    input_series:
      - series: toolfan_writes_in_doubt_total{gen_ai_tool_name="pay"}
        values: 0x10 1x20
    promql_expr_test:
      - { expr: *firing, eval_time: 10m }
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - { value: 1, labels: '{alertname="ToolfanWriteInDoubt", gen_ai_tool_name="pay"}' }
      - { expr: *firing, eval_time: 25m }

  - name: ToolfanToolFailing
    interval: 1m
    input_series:
      - series: toolfan_calls_total{gen_ai_tool_name="pay", outcome="succeeded"}
        values: 0+100x50
      - series: toolfan_calls_total{gen_ai_tool_name="pay", outcome="timed_out"}
        values: 0+5x15 125+50x14 825x20
      - series: toolfan_calls_total{gen_ai_tool_name="rare", outcome="failed"}
        values: 0+0.5x50
    promql_expr_test:
      - { expr: *firing, eval_time: 15m }
      - expr: *firing
        eval_time: 28m
        exp_samples:
          - { value: 1, labels: '{alertname="ToolfanToolFailing", gen_ai_tool_name="pay"}' }
      - { expr: *firing, eval_time: 40m }

  - name: ToolfanCallsQueued
    interval: 1m
    input_series:
      - series: toolfan_calls_queued{gen_ai_tool_name="pay"}
        values: 9x3 0x5 4x10 0x10
    promql_expr_test:
      - { expr: *firing, eval_time: 3m }
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - { value: 1, labels: '{alertname="ToolfanCallsQueued", gen_ai_tool_name="pay"}' }
      - { expr: *firing, eval_time: 25m }

  - name: ToolfanNearLimit
    interval: 1m
    input_series:
      - series: toolfan_held_bytes
        values: 70x10 90x10 10x10
      - series: toolfan_held_limit_bytes
        values: 100x32
      - series: toolfan_turns_running{toolfan_namespace="a"}
        values: 45x32
      - series: toolfan_turns_running{toolfan_namespace="b"}
        values: 0x10 45x10 0x10
      - series: toolfan_turns_limit
        values: 100x32
      - series: toolfan_record_bytes{toolfan_namespace="a"}
        values: 70x10 90x10 10x10
      - series: toolfan_record_limit_bytes{toolfan_namespace="a"}
        values: 100x32
    promql_expr_test:
      - { expr: *firing, eval_time: 10m }
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - { value: 1, labels: '{alertname="ToolfanNearLimit", setting="max_held_bytes"}' }
          - { value: 1, labels: '{alertname="ToolfanNearLimit", setting="max_turns"}' }
          - { value: 1, labels: '{alertname="ToolfanNearLimit", setting="max_record_bytes"}' }
      - { expr: *firing, eval_time: 25m }

  - name: ToolfanSpansDropped
    interval: 1m
    input_series:
      - series: toolfan_spans_dropped_total{job="failing"}
        values: 0x10 5+5x15 80x20
      - series: toolfan_turns_limit{job="full"}
        values: 1x47
      - series: otel_sdk_processor_span_processed_total{job="full", error_type="queue_full"}
        values: 0x10 5+5x15 80x20
      - series: otel_sdk_processor_span_processed_total{job="stranger", error_type="queue_full"}
        values: 0+5x47
    promql_expr_test:
      - { expr: *firing, eval_time: 15m }
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { value: 1, labels: '{alertname="ToolfanSpansDropped", job="failing"}' }
          - { value: 1, labels: '{alertname="ToolfanSpansDropped", job="full"}' }
      - { expr: *firing, eval_time: 40m }
