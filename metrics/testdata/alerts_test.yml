rule_files: [../alerts.yml]
evaluation_interval: 15s
tests:
  - name: an outage fires once for the fleet, and a brief one does not
    interval: 15s
    input_series:
      - series: ratelimit_breaker_open{job="api", instance="a", node="r:6379"}
        values: 0 1 0 0 1x8 0x4
      - series: ratelimit_redis_up{job="api", instance="a", node="r:6379"}
        values: 1 0 1 1 0x8 1x4
      - series: ratelimit_breaker_open{job="api", instance="idle", node="r:6379"}
        values: 0x17
      - series: ratelimit_redis_up{job="api", instance="idle", node="r:6379"}
        values: 1 1 1 1 0x8 1x4
    alert_rule_test:
      - {eval_time: 45s, alertname: RateLimitWithoutRedis}
      - eval_time: 90s
        alertname: RateLimitWithoutRedis
        exp_alerts:
          - exp_labels: {severity: critical, job: api, node: "r:6379"}
            exp_annotations:
              summary: 2 instance(s) of api cannot use Redis at r:6379
              description: Each policy follows its failure mode, so limits are not enforced across the fleet.
      - {eval_time: 4m, alertname: RateLimitWithoutRedis}

  - name: lasting failures fire, and one short outage does not
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="flaky", policy="p", outcome="admitted", source="redis", shadow="false"}
        values: 0+950x30
      - series: ratelimit_decisions_total{job="flaky", policy="p", outcome="admitted", source="failure-mode", shadow="false"}
        values: 0+50x30
      - series: ratelimit_decisions_total{job="once", policy="p", outcome="admitted", source="redis", shadow="false"}
        values: 0+1000x30
      - series: ratelimit_decisions_total{job="once", policy="p", outcome="admitted", source="failure-mode", shadow="false"}
        values: 0x10 900x19
    alert_rule_test:
      - eval_time: 15m
        alertname: RateLimitRedisFlaky
        exp_alerts:
          - exp_labels: {severity: warning, job: flaky}
            exp_annotations:
              summary: 5% of the decisions of flaky are made without Redis
              description: Calls to Redis keep failing or timing out. The service's log names the cause.

  - name: a jump in refusals fires, and a steady share, a shadow, low traffic and an outage do not
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="api", policy="jumps", outcome="admitted", source="redis", shadow="false"}
        values: 0+600x120
      - series: ratelimit_decisions_total{job="api", policy="jumps", outcome="over-limit", source="redis", shadow="false"}
        values: 0+6x90 1140+600x29
      - series: ratelimit_decisions_total{job="api", policy="steady", outcome="admitted", source="redis", shadow="false"}
        values: 0+600x120
      - series: ratelimit_decisions_total{job="api", policy="steady", outcome="over-limit", source="redis", shadow="false"}
        values: 0+600x120
      - series: ratelimit_decisions_total{job="api", policy="shadow", outcome="over-limit", source="redis", shadow="true"}
        values: 0x90 600+600x29
      - series: ratelimit_decisions_total{job="api", policy="quiet", outcome="over-limit", source="redis", shadow="false"}
        values: 0x90 1+1x29
      - series: ratelimit_decisions_total{job="api", policy="outage", outcome="unavailable", source="failure-mode", shadow="false"}
        values: 0x90 600+600x29
    alert_rule_test:
      - {eval_time: 85m, alertname: RateLimitRefusalsJumped}
      - eval_time: 100m
        alertname: RateLimitRefusalsJumped
        exp_alerts:
          - exp_labels: {severity: warning, job: api, policy: jumps}
            exp_annotations:
              summary: The policy jumps of api refuses 50% of its requests
              description: &jumped That is far above its usual share, if it has one. The admin page lists the most refused clients.

  - name: a new policy with many refusals fires
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="api", policy="new", outcome="never-fits", source="redis", shadow="false"}
        values: 0+600x20
    alert_rule_test:
      - eval_time: 10m
        alertname: RateLimitRefusalsJumped
        exp_alerts:
          - exp_labels: {severity: warning, job: api, policy: new}
            exp_annotations:
              summary: The policy new of api refuses 100% of its requests
              description: *jumped

  - name: only a node near its maxmemory fires
    interval: 1m
    input_series:
      - {series: 'ratelimit_redis_memory_used_bytes{job="api", instance="a", node="full"}', values: 95x10}
      - {series: 'ratelimit_redis_memory_max_bytes{job="api", instance="a", node="full"}', values: 100x10}
      - {series: 'ratelimit_redis_memory_used_bytes{job="api", instance="a", node="half"}', values: 50x10}
      - {series: 'ratelimit_redis_memory_max_bytes{job="api", instance="a", node="half"}', values: 100x10}
      - {series: 'ratelimit_redis_memory_used_bytes{job="api", instance="a", node="uncapped"}', values: 95x10}
      - {series: 'ratelimit_redis_memory_max_bytes{job="api", instance="a", node="uncapped"}', values: 0x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: RateLimitRedisNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, job: api, node: full}
            exp_annotations:
              summary: Redis at full uses 95% of its maxmemory
              description: At maxmemory it rejects writes, or evicts counters so that their clients start from zero.

  - name: an invalid file fires until it is fixed
    interval: 1m
    input_series:
      - {series: 'ratelimit_policy_file_valid{job="api", instance="a"}', values: 1 0x4 1x4}
    alert_rule_test:
      - eval_time: 4m
        alertname: RateLimitPolicyFileRefused
        exp_alerts:
          - exp_labels: {severity: warning, job: api}
            exp_annotations:
              summary: 1 instance(s) of api rejected the policy file
              description: The previous policies stay active, but an instance that restarts cannot load the file.
      - {eval_time: 7m, alertname: RateLimitPolicyFileRefused}

  - name: new evictions fire, and old ones and a restart do not
    interval: 1m
    input_series:
      - {series: 'ratelimit_redis_evicted_keys_total{job="api", instance="a", node="evicting"}', values: 0 0 0 40x10}
      - {series: 'ratelimit_redis_evicted_keys_total{job="api", instance="b", node="evicting"}', values: 0 0 0 40x10}
      - {series: 'ratelimit_redis_evicted_keys_total{job="api", instance="a", node="restarted"}', values: 7 7 7 0x10}
    alert_rule_test:
      - eval_time: 4m
        alertname: RateLimitRedisEvicting
        exp_alerts:
          - exp_labels: {severity: warning, job: api, node: evicting}
            exp_annotations:
              summary: Redis at evicting is evicting keys
              description: A client whose counter is evicted starts from zero, so limits and quotas admit too much.
      - {eval_time: 10m, alertname: RateLimitRedisEvicting}

  - name: a lagging or failing region fires, and a brief lag does not
    interval: 30s
    input_series:
      - {series: 'ratelimit_region_lag_seconds{job="api", instance="a", region="slow"}', values: 0+30x10}
      - {series: 'ratelimit_region_up{job="api", instance="a", region="slow"}', values: 1 0x9}
      - {series: 'ratelimit_region_lag_seconds{job="api", instance="b", region="slow"}', values: 9x10}
      - {series: 'ratelimit_region_up{job="api", instance="b", region="slow"}', values: 1x10}
      - {series: 'ratelimit_region_up{job="api", instance="a", region="duplicate"}', values: 0x10}
      - {series: 'ratelimit_region_lag_seconds{job="api", instance="a", region="brief"}', values: 0.1 0.1 0.1 0.1 20 0.1x5}
    alert_rule_test:
      - eval_time: 2m
        alertname: RateLimitRegionLagging
        exp_alerts:
          - exp_labels: {severity: warning, job: api, region: slow}
            exp_annotations:
              summary: 2 instance(s) of api cannot replicate to the region slow in time
              description: &lagging That region does not count what these instances admit, so a client can exceed its limit there.
          - exp_labels: {severity: warning, job: api, region: duplicate}
            exp_annotations:
              summary: 1 instance(s) of api cannot replicate to the region duplicate in time
              description: *lagging

  - name: newly dropped usage fires
    interval: 1m
    input_series:
      - {series: 'ratelimit_region_dropped_total{job="api", instance="a", region="eu"}', values: 0 0 0 40x10}
      - {series: 'ratelimit_region_dropped_total{job="api", instance="a", region="asia"}', values: 7x13}
    alert_rule_test:
      - eval_time: 4m
        alertname: RateLimitRegionDroppingUsage
        exp_alerts:
          - exp_labels: {severity: warning, job: api, region: eu}
            exp_annotations:
              summary: api dropped usage for the region eu
              description: That region's counters stay too low until their windows end.
      - {eval_time: 10m, alertname: RateLimitRegionDroppingUsage}
