# Run with: promtool test rules alerts.test.yaml
# In each case the model `ill` must fire the alert, and the model `well` must not.
rule_files:
  - alerts.yaml
tests:
  - interval: 1m
    input_series:
      - series: trimtab_overflows_total{upstream="u",model="ill",outcome="unrecovered"}
        values: 0+1x90
      - series: trimtab_overflows_total{upstream="u",model="well",outcome="unrecovered"}
        values: 0+0x90
    alert_rule_test:
      - eval_time: 80m
        alertname: TrimtabUnrecoveredOverflows
        exp_alerts:
          - exp_labels: { severity: warning, upstream: u, model: ill }
            exp_annotations:
              summary: Clients of ill are getting too-long errors.
              description: Run trimtab explain on a failing request; its newest message or its tools may not fit.
  - interval: 1m
    input_series:
      - series: trimtab_estimate_error_ratio_sum{upstream="u",model="ill"}
        values: 0+1x90
      - series: trimtab_estimate_error_ratio_sum{upstream="u",model="well"}
        values: 0+0.05x90
      - series: trimtab_estimate_error_ratio_count{upstream="u",model="ill"}
        values: 0+5x90
      - series: trimtab_estimate_error_ratio_count{upstream="u",model="well"}
        values: 0+5x90
    alert_rule_test:
      - eval_time: 80m
        alertname: TrimtabEstimateDrift
        exp_alerts:
          - exp_labels: { severity: warning, upstream: u, model: ill }
            exp_annotations:
              summary: Estimates for ill are more than 10% off on average.
              description: Several models may answer to this name, or its usage may count more than the prompt.
  - interval: 1m
    input_series:
      - series: trimtab_window_tokens{upstream="u",model="ill",source="fallback"}
        values: 200000+0x90
      - series: trimtab_window_tokens{upstream="u",model="well",source="explicit"}
        values: 200000+0x90
      - series: trimtab_budget_used_ratio_count{upstream="u",model="ill"}
        values: 0+1x90
      - series: trimtab_budget_used_ratio_count{upstream="u",model="well"}
        values: 0+1x90
    alert_rule_test:
      - eval_time: 80m
        alertname: TrimtabFallbackWindow
        exp_alerts:
          - exp_labels: { severity: info, upstream: u, model: ill }
            exp_annotations:
              summary: The window of ill is a guess.
              description: Set its window in the configuration, or see what trimtab doctor says.
  - interval: 1m
    input_series:
      - series: trimtab_samples_total{upstream="u",model="ill",result="absent"}
        values: 0+9x90
      - series: trimtab_samples_total{upstream="u",model="well",result="absent"}
        values: 0+1x90
      - series: trimtab_samples_total{upstream="u",model="ill",result="taken"}
        values: 0+1x90
      - series: trimtab_samples_total{upstream="u",model="well",result="taken"}
        values: 0+9x90
    alert_rule_test:
      - eval_time: 80m
        alertname: TrimtabUsageMissing
        exp_alerts:
          - exp_labels: { severity: warning, upstream: u, model: ill }
            exp_annotations:
              summary: Most replies from ill report no usage.
              description: trimtab cannot calibrate without it, and cuts earlier than it has to.
  - interval: 1m
    input_series:
      - series: trimtab_truncations_total{upstream="u",model="ill"}
        values: 0+1x90
      - series: trimtab_truncations_total{upstream="u",model="well"}
        values: 3+0x90
    alert_rule_test:
      - eval_time: 80m
        alertname: TrimtabSilentTruncation
        exp_alerts:
          - exp_labels: { severity: warning, upstream: u, model: ill }
            exp_annotations:
              summary: The server of ill seems to cut prompts silently.
              description: Its real window is smaller than the one that was configured or assumed.
  - interval: 1m
    input_series:
      - series: trimtab_plans_total{upstream="u",model="ill",cut="moved"}
        values: 0+4x90
      - series: trimtab_plans_total{upstream="u",model="well",cut="moved"}
        values: 0+1x90
      - series: trimtab_plans_total{upstream="u",model="ill",cut="reused"}
        values: 0+1x90
      - series: trimtab_plans_total{upstream="u",model="well",cut="reused"}
        values: 0+9x90
    alert_rule_test:
      - eval_time: 80m
        alertname: TrimtabCutsMoveTooOften
        exp_alerts:
          - exp_labels: { severity: info, upstream: u, model: ill }
            exp_annotations:
              summary: Most trimmed requests to ill miss the prompt cache.
              description: Lower trim_to, or let replicas share their state through Redis.
