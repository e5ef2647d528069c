# Prometheus alert rules, for a scrape job named beckon.
groups:
  - name: beckon
    rules:
      - alert: BeckonRelayDown
        expr: up{job="beckon"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The relay at {{ $labels.instance }} does not answer."

      - alert: BeckonCannotStore
        expr: beckon_healthy == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The relay at {{ $labels.instance }} refuses messages. Its /healthz says why."

      - alert: BeckonManyDisplaysLost
        expr: |
          max by (job) (beckon_displays_online) < 0.8 * max by (job) (max_over_time(beckon_displays_online[30m]))
          and max by (job) (max_over_time(beckon_displays_online[30m])) >= 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over a fifth of the displays that were online have gone."

      - alert: BeckonInstructionsFailing
        expr: |
          sum by (job) (increase(beckon_outcomes_total{state=~"failed|rejected|expired|unconfirmed"}[30m]))
          > 5 + 0.1 * sum by (job) (increase(beckon_outcomes_total[30m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over a tenth of instructions do not succeed. The dashboard's Problems page says why."

      - alert: BeckonRequestsRefused
        expr: sum by (job, kind) (increase(beckon_requests_refused_total[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The relay keeps refusing requests as {{ $labels.kind }}. Its log names the sender."

      - alert: BeckonOutboxFilling
        expr: max by (job) (beckon_outbox_messages / beckon_outbox_limit_messages) > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The outbox is over four fifths full (outbox_max_messages, or the relay's memory)."

      - alert: BeckonPaceTooSlow
        expr: sum by (job) (increase(beckon_pace_overrun_messages_total[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Bulk messages time out before their turn. Raise pace_ceiling."

      - alert: BeckonConnectionsNearLimit
        expr: beckon_connections / beckon_connections_limit > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The relay at {{ $labels.instance }} will soon refuse displays. Raise its limit on open files."
