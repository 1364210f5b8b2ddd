groups:
  - name: toolfan
    rules:
      - alert: ToolfanDown
        expr: |
          sum by (namespace, job) (max_over_time(toolfan_turns_limit[6h]))
            unless sum by (namespace, job) (toolfan_turns_limit)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica of {{ $labels.job }} answers a scrape
          action: Read the pods' events and last log lines. A server that cannot start prints the reason.

      - alert: ToolfanTurnsRefused
        expr: |
          sum by (namespace, job, reason) (
            increase(toolfan_turns_refused_total{reason=~"overloaded|record_full|record_unreachable"}[5m])
          ) > 0
        labels: { severity: critical }
        annotations:
          summary: Turns are refused as {{ $labels.reason }}
          action: >-
            For overloaded, add workers if calls are queued, and otherwise replicas or memory. For
            record_full, check the store's disk, raise max_record_bytes or shorten key_retention. For
            record_unreachable, check JetStream or the volume.

      - alert: ToolfanNoWorker
        expr: |
          sum by (namespace, job, toolfan_namespace, gen_ai_tool_name) (
            increase(toolfan_calls_total{outcome="unavailable"}[5m])
          ) > 0
        labels: { severity: critical }
        annotations:
          summary: Calls to {{ $labels.gen_ai_tool_name }} find no worker
          action: Check that its workers run and that their token is valid. If they scale from zero, lengthen the tool's wait.

      - alert: ToolfanNatsUnreachable
        expr: toolfan_nats_connected == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach NATS"
          action: >-
            Check NATS and this replica's credentials. Meanwhile the replica uses its own workers only and
            refuses keyed turns that have a write. Do not restart it.

      - alert: ToolfanWriteInDoubt
        expr: |
          sum by (namespace, job, toolfan_namespace, gen_ai_tool_name) (
            increase(toolfan_writes_in_doubt_total[10m])
          ) > 0
        labels: { severity: warning }
        annotations:
          summary: A write by {{ $labels.gen_ai_tool_name }} may or may not have taken effect
          action: >-
            Run `toolfan writes --in-doubt`, check in the tool's backend what happened, and `toolfan resolve` it.
            If it recurs, lengthen the tool's timeout or its workers' grace period.

      - alert: ToolfanToolFailing
        expr: |
          sum by (namespace, job, toolfan_namespace, gen_ai_tool_name) (
            increase(toolfan_calls_total{outcome=~"failed|timed_out|worker_lost"}[5m])
          ) > 5
            > 0.1 * sum by (namespace, job, toolfan_namespace, gen_ai_tool_name) (increase(toolfan_calls_total[5m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over 10% of the calls to {{ $labels.gen_ai_tool_name }} fail
          action: Open a failed turn on the status page. If the call waited, add workers. If it ran, read its trace and the worker's log.

      - alert: ToolfanCallsQueued
        expr: sum by (namespace, job, toolfan_namespace, gen_ai_tool_name) (toolfan_calls_queued) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Calls to {{ $labels.gen_ai_tool_name }} have been queued for five minutes
          action: Add workers or slots. If its running time has risen, look at the tool's backend first.

      - alert: ToolfanNearLimit
        expr: |
          (
            label_replace(toolfan_held_bytes / toolfan_held_limit_bytes, "setting", "max_held_bytes", "", "")
            or label_replace(sum without (toolfan_namespace) (toolfan_turns_running) / toolfan_turns_limit, "setting", "max_turns", "", "")
            or label_replace(toolfan_record_bytes / toolfan_record_limit_bytes, "setting", "max_record_bytes", "", "")
          ) > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is above 80% of {{ $labels.setting }}"
          action: Turns are refused at the limit. Raise the setting, and the memory or disk with it, or add replicas.

      - alert: ToolfanSpansDropped
        expr: |
          sum by (namespace, job) (
            rate(toolfan_spans_dropped_total[5m])
            or rate(otel_sdk_processor_span_processed_total{error_type="queue_full"}[5m])
              and on (namespace, job, instance) toolfan_turns_limit
          ) > 0
        for: 10m
        labels: { severity: info }
        annotations:
          summary: Spans do not reach the collector
          action: Turns are not affected. Check the collector, or sample fewer traces with OTEL_TRACES_SAMPLER.
