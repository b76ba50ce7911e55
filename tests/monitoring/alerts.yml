rule_files: [../../config/prometheus-alerts.yml]
tests:
  - name: a busy relay and its standby raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="ibrelay"}', values: 1x30}
      - {series: 'ibrelay_route_listening{instance="a", route="r"}', values: 1x30}
      - {series: 'ibrelay_route_listening{instance="b", route="r"}', values: 0x30}
      - {series: 'ibrelay_route_listening{instance="a", route="old"}', values: 0x30}
      - {series: 'ibrelay_route_removed{instance="a", route="old"}', values: 1x30}
      - {series: 'ibrelay_route_ready{instance="a", route="r"}', values: 1x30}
      - {series: 'ibrelay_route_ready{instance="b", route="r"}', values: 0x30}
      - {series: ibrelay_engine_responding, values: 1x30}
      - {series: 'ibrelay_backend_up{route="r", backend="one"}', values: 1x30}
      - {series: 'ibrelay_backend_up{route="r", backend="two"}', values: 0x30}
      - {series: 'ibrelay_backend_draining{route="r", backend="two"}', values: 1x30}
      - {series: 'ibrelay_blocked_connections{route="r", from="client"}', values: 1x30}
      - {series: 'ibrelay_messages_total{route="r", from="client"}', values: 0+100x30}
      - {series: 'ibrelay_connections_rejected_total{reason="denied"}', values: 0+1x30}
      - {series: 'ibrelay_connections_rejected_total{reason="memlock"}', values: 4x30}
    promql_expr_test:
      - {expr: 'last_over_time(ALERTS[30m])', eval_time: 30m, exp_samples: []}

  - name: what is drained raises nothing
    interval: 1m
    input_series:
      - {series: 'ibrelay_route_listening{instance="a", route="drained"}', values: 1x30}
      - {series: 'ibrelay_route_ready{instance="a", route="drained"}', values: 0x30}
      - {series: 'ibrelay_route_draining{instance="a", route="drained"}', values: 1x30}
      - {series: 'ibrelay_backend_up{instance="a", route="drained", backend="one"}', values: 0x30}
      - {series: 'ibrelay_route_listening{instance="a", route="r"}', values: 1x30}
      - {series: 'ibrelay_route_ready{instance="a", route="r"}', values: 0x30}
      - {series: 'ibrelay_backend_draining{instance="a", route="r", backend="one"}', values: 1x30}
      - {series: 'ibrelay_route_listening{instance="a", route="bridge"}', values: 0x30}
      - {series: 'ibrelay_backend_draining{instance="a", route="bridge", backend="b"}', values: 1x30}
      - {series: 'ibrelay_route_listening{instance="b", route="other bridge"}', values: 0x30}
      - {series: 'ibrelay_draining{instance="b"}', values: 1x30}
    promql_expr_test:
      - {expr: 'last_over_time(ALERTS[30m])', eval_time: 30m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="ibrelay"}', values: 0x30}
      - {series: 'ibrelay_route_listening{route="r"}', values: 0x30}
      - {series: 'ibrelay_route_listening{route="s"}', values: 1x30}
      - {series: 'ibrelay_route_ready{route="s"}', values: 0x30}
      - {series: ibrelay_engine_responding, values: 0x30}
      - {series: ibrelay_port_active, values: 0x30}
      - {series: 'ibrelay_backend_up{route="r", backend="one"}', values: 0x30}
      - {series: ibrelay_messages_unconfirmed_total, values: 0x25 3x5}
      - {series: ibrelay_messages_discarded_total, values: 0x30}
      - {series: 'ibrelay_connections_rejected_total{reason="memlock"}', values: 0x25 1x5}
      - {series: ibrelay_memory_used_bytes, values: 95x30}
      - {series: ibrelay_memory_limit_bytes, values: 100x30}
      - {series: ibrelay_blocked_connections, values: 1x30}
      - {series: ibrelay_messages_total, values: 64x30}
      - {series: ibrelay_port_errors_total, values: 0+600x30}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 30m
        exp_samples: [{labels: "{}", value: 11}]
