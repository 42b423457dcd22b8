groups:
  - name: trimtab
    rules:
      - alert: TrimtabUnrecoveredOverflows
        expr: |
          sum by (upstream, model) (increase(trimtab_overflows_total{outcome="unrecovered"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Clients of {{ $labels.model }} are getting too-long errors.
          description: Run trimtab explain on a failing request; its newest message or its tools may not fit.
      - alert: TrimtabEstimateDrift
        expr: |
          sum by (upstream, model) (rate(trimtab_estimate_error_ratio_sum[30m]))
          / sum by (upstream, model) (rate(trimtab_estimate_error_ratio_count[30m])) > 0.1
          and sum by (upstream, model) (increase(trimtab_estimate_error_ratio_count[15m])) > 10
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Estimates for {{ $labels.model }} are more than 10% off on average.
          description: Several models may answer to this name, or its usage may count more than the prompt.
      - alert: TrimtabFallbackWindow
        expr: |
          max by (upstream, model) (trimtab_window_tokens{source="fallback"})
          and sum by (upstream, model) (increase(trimtab_budget_used_ratio_count[15m])) > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: The window of {{ $labels.model }} is a guess.
          description: Set its window in the configuration, or see what trimtab doctor says.
      - alert: TrimtabUsageMissing
        expr: |
          sum by (upstream, model) (rate(trimtab_samples_total{result=~"absent|zero"}[30m]))
          / sum by (upstream, model) (rate(trimtab_samples_total[30m])) > 0.5
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Most replies from {{ $labels.model }} report no usage.
          description: trimtab cannot calibrate without it, and cuts earlier than it has to.
      - alert: TrimtabSilentTruncation
        expr: |
          sum by (upstream, model) (increase(trimtab_truncations_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: The server of {{ $labels.model }} seems to cut prompts silently.
          description: Its real window is smaller than the one that was configured or assumed.
      - alert: TrimtabCutsMoveTooOften
        expr: |
          sum by (upstream, model) (rate(trimtab_plans_total{cut="moved"}[30m]))
          / sum by (upstream, model) (rate(trimtab_plans_total[30m])) > 0.5
          and sum by (upstream, model) (increase(trimtab_plans_total[15m])) > 10
        for: 30m
        labels:
          severity: info
        annotations:
          summary: Most trimmed requests to {{ $labels.model }} miss the prompt cache.
          description: Lower trim_to, or let replicas share their state through Redis.
