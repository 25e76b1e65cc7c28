# For `promtool test rules`. In each test the set `bad` must alert, and the set `ok` must not.
rule_files: [../../docs/alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - { series: 'lockset_affected_ratio{set="bad",finding="stalled"}', values: 0 1x5 0x5 }
      - { series: 'lockset_affected_ratio{set="ok",finding="stalled"}', values: 0.0005x12 }
    alert_rule_test:
      - eval_time: 3m
        alertname: LocksetOutage
        exp_alerts:
          - exp_labels: { severity: page, set: bad, finding: stalled }
            exp_annotations: { summary: "bad: stalled, for 100% of the work" }
      - eval_time: 8m
        alertname: LocksetOutage

  - interval: 1m
    input_series:
      - { series: 'lockset_findings{set="bad",finding="stalled"}', values: 1x10 }
      - { series: 'lockset_affected_ratio{set="bad",finding="stalled"}', values: 0.0005x10 }
      - { series: 'lockset_findings{set="ok",finding="stalled"}', values: 0x10 }
      - { series: 'lockset_affected_ratio{set="ok",finding="stalled"}', values: 0x10 }
    alert_rule_test:
      - eval_time: 6m
        alertname: LocksetKeysStuck
        exp_alerts:
          - exp_labels: { severity: warning, set: bad, finding: stalled }
            exp_annotations: { summary: "bad: a few keys are stalled, and the rest go on" }

  - interval: 1m
    input_series:
      - { series: 'lockset_findings{set="bad",finding="checkpoint_stuck"}', values: 1x10 }
      - { series: 'lockset_findings{set="ok",finding="checkpoint_stuck"}', values: 1 1 0 1x7 }
    alert_rule_test:
      - eval_time: 6m
        alertname: LocksetCheckpointStuck
        exp_alerts:
          - exp_labels: { severity: warning, set: bad, finding: checkpoint_stuck }
            exp_annotations: { summary: "bad: a checkpoint cannot advance, so a restart would repeat work" }

  # A file fills the buffer too, and has only routine findings.
  - interval: 1m
    input_series:
      - { series: 'lockset_time_until_full_seconds{set="bad",lock="credits"}', values: 240-60x3 }
      - { series: 'lockset_buffer_fill_ratio{set="bad",lock="credits"}', values: 0.5+0.1x3 }
      - { series: 'lockset_time_until_full_seconds{set="ok",lock="credits"}', values: 240-60x3 }
      - { series: 'lockset_buffer_fill_ratio{set="ok",lock="credits"}', values: 0.5+0.1x3 }
      - { series: 'lockset_findings{set="bad",finding="hot_key"}', values: 1x3 }
      - { series: 'lockset_findings{set="ok",finding="hot_key"}', values: 0x3 }
    alert_rule_test:
      - eval_time: 2m
        alertname: LocksetFillingUp
        exp_alerts:
          - exp_labels: { severity: page, set: bad, lock: credits }
            exp_annotations: { summary: "bad: credits is full in 2m 0s" }

  - interval: 1m
    input_series:
      - { series: 'lockset_findings{set="bad",finding="saturated"}', values: 1x10 }
      - { series: 'lockset_verdict{set="ok",verdict="saturated"}', values: 1x10 }
      - { series: 'lockset_findings{set="ok",finding="saturated"}', values: 0x10 }
    alert_rule_test:
      - eval_time: 6m
        alertname: LocksetFallingBehind
        exp_alerts:
          - exp_labels: { severity: warning, set: bad, finding: saturated }
            exp_annotations: { summary: "bad is not keeping up: saturated" }

  - interval: 1m
    input_series:
      - { series: 'lockset_lag{set="bad",lock="credits"}', values: 0+1000x12 }
      - { series: 'lockset_lag_growing{set="bad",lock="credits"}', values: 1x12 }
      - { series: 'lockset_lag{set="ok",lock="credits"}', values: 90000-1000x12 }
      - { series: 'lockset_lag_growing{set="ok",lock="credits"}', values: 0x12 }
    alert_rule_test:
      - eval_time: 11m
        alertname: LocksetLagGrowing
        exp_alerts:
          - exp_labels: { severity: warning, set: bad, lock: credits }
            exp_annotations: { summary: "bad: credits is 11k records behind, and losing ground" }

  - interval: 1m
    input_series:
      - { series: 'lockset_refused_total{set="bad",lock="credits"}', values: 0+50x12 }
      - { series: 'lockset_received_total{set="bad",lock="credits"}', values: 0+1000x12 }
      - { series: 'lockset_refused_total{set="ok",lock="credits"}', values: 0+5x12 }
      - { series: 'lockset_received_total{set="ok",lock="credits"}', values: 0+1000x12 }
    alert_rule_test:
      - eval_time: 11m
        alertname: LocksetRefusing
        exp_alerts:
          - exp_labels: { severity: warning, set: bad, lock: credits }
            exp_annotations: { summary: "bad: credits refuses 5% of its records" }
