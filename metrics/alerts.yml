# Alert rules for the metrics of github.com/ratelimit/ratelimit/metrics.
# They assume one Prometheus job per fleet.
groups:
  - name: ratelimit
    rules:
      # The breaker detects a Redis that is full, read-only or slow. The PING detects one that is
      # down while there are no requests.
      - alert: RateLimitWithoutRedis
        expr: >
          count by (job, node) (ratelimit_breaker_open == 1 or ratelimit_redis_up == 0)
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} instance(s) of {{ $labels.job }} cannot use Redis at {{ $labels.node }}"
          description: Each policy follows its failure mode, so limits are not enforced across the fleet.

      # Intermittent failures never keep a breaker open for long.
      - alert: RateLimitRedisFlaky
        expr: >
          sum by (job) (rate(ratelimit_decisions_total{source="failure-mode"}[5m]))
            / sum by (job) (rate(ratelimit_decisions_total[5m])) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the decisions of {{ $labels.job }} are made without Redis"
          description: Calls to Redis keep failing or timing out. The service's log names the cause.

      - record: job_policy:ratelimit_decisions:rate5m
        expr: >
          sum by (job, policy) (rate(ratelimit_decisions_total{shadow="false"}[5m]))

      # The alerts above cover the refusals that an outage causes.
      - record: job_policy:ratelimit_refused:ratio_rate5m
        expr: >
          sum by (job, policy) (rate(ratelimit_decisions_total{shadow="false", outcome!~"admitted|refused-by-other|unavailable"}[5m]))
            / (job_policy:ratelimit_decisions:rate5m > 0)

      # A policy with no history, such as a new one, is compared only with the 10%.
      - alert: RateLimitRefusalsJumped
        expr: >
          job_policy:ratelimit_refused:ratio_rate5m > 0.1
            unless job_policy:ratelimit_refused:ratio_rate5m
              < 3 * avg_over_time(job_policy:ratelimit_refused:ratio_rate5m[1h] offset 15m)
            and job_policy:ratelimit_decisions:rate5m > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The policy {{ $labels.policy }} of {{ $labels.job }} refuses {{ $value | humanizePercentage }} of its requests"
          description: That is far above its usual share, if it has one. The admin page lists the most refused clients.

      - alert: RateLimitRedisNearlyFull
        expr: >
          max by (job, node) (ratelimit_redis_memory_used_bytes / (ratelimit_redis_memory_max_bytes > 0)) > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Redis at {{ $labels.node }} uses {{ $value | humanizePercentage }} of its maxmemory"
          description: At maxmemory it rejects writes, or evicts counters so that their clients start from zero.

      # The metric is absent where an ACL denies INFO. The limiter then logs a warning.
      - alert: RateLimitRedisEvicting
        expr: >
          max by (job, node) (increase(ratelimit_redis_evicted_keys_total[5m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Redis at {{ $labels.node }} is evicting keys"
          description: A client whose counter is evicted starts from zero, so limits and quotas admit too much.

      # A duplicate region is down without lag, since nothing is queued for it.
      - alert: RateLimitRegionLagging
        expr: >
          count by (job, region) (ratelimit_region_lag_seconds > 5 or ratelimit_region_up == 0)
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} instance(s) of {{ $labels.job }} cannot replicate to the region {{ $labels.region }} in time"
          description: That region does not count what these instances admit, so a client can exceed its limit there.

      - alert: RateLimitRegionDroppingUsage
        expr: >
          sum by (job, region) (increase(ratelimit_region_dropped_total[5m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} dropped usage for the region {{ $labels.region }}"
          description: That region's counters stay too low until their windows end.

      - alert: RateLimitPolicyFileRefused
        expr: >
          count by (job) (ratelimit_policy_file_valid == 0)
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} instance(s) of {{ $labels.job }} rejected the policy file"
          description: The previous policies stay active, but an instance that restarts cannot load the file.
