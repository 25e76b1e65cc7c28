# Prometheus alert rules for the series in backpressure.md.
groups:
  - name: lockset
    rules:
      - alert: LocksetOutage
        expr: lockset_affected_ratio{finding=~"stalled|failing|held_back|input_blocked|unmatched_unlocks"} >= 0.1
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.set }}: {{ $labels.finding }}, for {{ $value | humanizePercentage }} of the work"

      - alert: LocksetKeysStuck
        expr: lockset_findings{finding=~"stalled|failing|held_back"} > 0 and lockset_affected_ratio < 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.set }}: a few keys are {{ $labels.finding }}, and the rest go on"

      - alert: LocksetCheckpointStuck
        expr: lockset_findings{finding="checkpoint_stuck"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.set }}: a checkpoint cannot advance, so a restart would repeat work"

      - alert: LocksetFillingUp
        expr: >-
          lockset_time_until_full_seconds > 0 < 300 and lockset_buffer_fill_ratio > 0.25
          and on (set, job, instance) lockset_findings > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.set }}: {{ $labels.lock }} is full in {{ $value | humanizeDuration }}"

      - alert: LocksetFallingBehind
        expr: lockset_findings{finding=~"saturated|overloaded|hot_key|throttled"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.set }} is not keeping up: {{ $labels.finding }}"

      - alert: LocksetLagGrowing
        expr: lockset_lag and lockset_lag_growing == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.set }}: {{ $labels.lock }} is {{ $value | humanize }} records behind, and losing ground"

      - alert: LocksetRefusing
        expr: rate(lockset_refused_total[5m]) / rate(lockset_received_total[5m]) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.set }}: {{ $labels.lock }} refuses {{ $value | humanizePercentage }} of its records"
