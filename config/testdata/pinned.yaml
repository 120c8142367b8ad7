# Every field of the format. This file and pinned.txt only grow: each version must read
# what is here to the same decisions.
$schema: ../schema.json
trusted_proxies: [10.0.0.0/8, unix]
client_ip_header: CF-Connecting-IP
max_body: 1KiB

x-strict: &strict
  algorithm: sliding-log
  on_failure: closed

policies:
  - name: login
    <<: *strict
    match: POST /login
    key: [ip, "json:email"]
    limit: 2/5m
    refund_if: [2xx, 404, 500-503, "func:teapot"]
    ban: {after: 2, within: 1m, for: 10m, max: 1h}

  - name: api
    match: [/api/, api.example.com/]
    key: {first: [bearer, "header:X-API-Key", "query:key"]}
    limit: 60/1h burst 2
    tier: header:X-Plan
    tiers:
      pro: 600/1h burst 4
      trial: fixed-window 1/day
      internal: unlimited
    skip: [preflight, GET /api/health, "func:probe"]
    exempt: [192.0.2.0/24, "2001:db8::1"]
    warn_at: 0.75

  - name: items
    match: ["GET /items/{id}", "/files/{path...}"]
    key: [user, route]
    algorithm: fixed-window
    limit: 2/1m
    tiers: {pro: 3/1m}
    on_failure: open

  - name: reports
    match: POST /reports
    key: user-header:X-User
    algorithm: calendar
    limit: 10/month Europe/Berlin
    cost: header:X-Cost
    on_failure: local

  - name: search
    match: /search
    key: func:tenant
    algorithm: sliding-window
    limit: 10/1m
    tier: func:plan
    tiers: {pro: 20/1m}
    cost: func:weight
    sync: 100ms

  - name: signup
    match: POST /signup
    key: form:email
    algorithm: leaky-bucket
    limit: 1/10s queue 0

  - name: export
    match: /export
    key: global
    algorithm: in-flight
    limit: 3 lease 30s
    cost: 2

  - name: capacity
    match: "/{$}"
    key: global
    algorithm: token-bucket
    limit: 1/1h
    shed: true

  - name: candidate
    limit: 1/1d
    shadow: true
