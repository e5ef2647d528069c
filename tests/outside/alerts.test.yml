# For `promtool test rules`: a relay that is well for an hour, and then ill in every way.
rule_files: [../../packaging/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="beckon",instance="a"}', values: "1x60 0x30" }
      - { series: 'beckon_healthy{job="beckon",instance="a"}', values: "1x60 0x30" }
      - { series: 'beckon_displays_online{job="beckon"}', values: "100x60 70x30" }
      - { series: 'beckon_outcomes_total{job="beckon",state="done"}', values: "0+10x90" }
      - { series: 'beckon_outcomes_total{job="beckon",state="expired"}', values: "0x60 0+10x30" }
      - { series: 'beckon_requests_refused_total{job="beckon",kind="forbidden"}', values: "0x60 0+1x30" }
      - { series: 'beckon_outbox_messages{job="beckon"}', values: "10x60 90x30" }
      - { series: 'beckon_outbox_limit_messages{job="beckon"}', values: "100x90" }
      - { series: 'beckon_pace_overrun_messages_total{job="beckon"}', values: "0x60 500x30" }
      - { series: 'beckon_connections{job="beckon",instance="a"}', values: "10x60 95x30" }
      - { series: 'beckon_connections_limit{job="beckon",instance="a"}', values: "100x90" }
    promql_expr_test:
      - expr: count(ALERTS)
        eval_time: 59m
        exp_samples: []
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 85m
        exp_samples: [{ labels: "{}", value: 8 }]
