# Alert rules for Prometheus. List this file under rule_files, and scrape relays as job "ibrelay".
groups:
  - name: ibrelay
    rules:
      - alert: IbrelayDown
        expr: up{job="ibrelay"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      # The supervisor goes on answering for a frozen engine, with that engine's last figures.
      - alert: IbrelayEngineNotResponding
        expr: ibrelay_engine_responding == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Engine {{ $labels.engine }} of {{ $labels.instance }} does not respond"

      # A standby that names a floating address does not listen, so this asks that some relay does.
      # A drained bridge does not listen either.
      - alert: IbrelayRouteNotListening
        expr: >
          max by (job, route) (
            ibrelay_route_listening
            unless ibrelay_route_removed == 1
            unless ibrelay_route_draining == 1
            unless min without (backend) (ibrelay_backend_draining) == 1
            unless ignoring (route) ibrelay_draining == 1
          ) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No relay listens for {{ $labels.route }}; run ibrelay doctor"

      - alert: IbrelayPortDown
        expr: ibrelay_port_active == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Port {{ $labels.device }}:{{ $labels.port }} is not active"

      # backend_up would not do here: it is 1 for a backend that has no address or no path, until a
      # connect to it fails.
      - alert: IbrelayNoBackend
        expr: >
          ibrelay_route_ready == 0 and ibrelay_route_listening == 1
          unless ibrelay_route_draining == 1
          unless min without (backend) (ibrelay_backend_draining) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Clients of {{ $labels.route }} can reach no backend; ibrelay status says why"

      - alert: IbrelayBackendDown
        expr: >
          ibrelay_backend_up == 0
          unless ibrelay_backend_draining == 1
          unless ignoring (backend) ibrelay_route_draining == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Backend {{ $labels.backend }} of {{ $labels.route }} is down"

      - alert: IbrelayMessagesLost
        expr: increase(ibrelay_messages_unconfirmed_total[10m]) + increase(ibrelay_messages_discarded_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages from a {{ $labels.from }} of {{ $labels.route }} may be lost; see the log"

      - alert: IbrelayOutOfRoom
        expr: increase(ibrelay_connections_rejected_total{reason=~"max_connections|memory_limit|memlock|out_of_resources"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.route }} turns clients away: {{ $labels.reason }}"

      - alert: IbrelayMemoryNearlyFull
        expr: >
          ibrelay_memory_used_bytes / ibrelay_memory_limit_bytes > 0.9
          or ibrelay_locked_memory_used_bytes / ibrelay_locked_memory_limit_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 90% of memory_limit or memlock is committed"

      - alert: IbrelayReceiverStalled
        expr: ibrelay_blocked_connections > 0 and rate(ibrelay_messages_total[2m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.from }} of {{ $labels.route }} waits for a peer that receives nothing"

      - alert: IbrelayPortErrors
        expr: rate(ibrelay_port_errors_total[5m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.counter }} keeps rising on {{ $labels.device }}:{{ $labels.port }}"
