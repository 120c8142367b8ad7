trusted_proxies: [10.0.0.0/8]
policies:
  - name: login
    match: ["POST /login"]
    key: [ip, "json:email"]
    algorithm: sliding-log
    limit: 5/5m
    on_failure: closed
  - name: api
    match: ["/api/"]
    key: ["header:X-API-Key"]
    algorithm: token-bucket
    limit: 100/1h
    tiers: {pro: 1000/1h, enterprise: 10000/1h}
  - name: address # bounds a client that makes up API keys or e-mail addresses
    match: ["/api/", "POST /login"]
    key: [ip]
    algorithm: sliding-window
    limit: 300/1m
