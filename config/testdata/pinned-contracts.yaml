# The fields that pinned.yaml lacks. This file and pinned-contracts.txt only grow, as those do.
trusted_proxies: [10.0.0.0/8]
proxy_count: 2

policies:
  - name: contract
    match: /api/
    key: id:org
    algorithm: calendar
    limit: 1/month
    reset_day: 15
    limit_from: func:contract
    tiers: {pro: 2/month, trial: 1/day}

  - name: partner
    match: /partner/<int:id>
    key: id-header:org:X-Org-ID
    algorithm: calendar
    limit: 1/month
    reset_day: 31
    limit_from: header:X-Limit

  - name: network
    match: POST /login
    key: [ip-prefix:24/48, json:/session/email]
    limit: 1/1h

  - name: tokens
    match: /completions
    limit: 10/1m
    cost: 4
    header_suffix: Tokens
