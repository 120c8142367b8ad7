# Policies for a gateway in forward-auth mode, with the proxy on the same host:
#   ratelimit serve --config policies.yaml --listen 127.0.0.1:8080
trusted_proxies: [127.0.0.1]
policies:
  - name: login
    match: ["POST /login"]
    key: [ip]
    algorithm: sliding-log
    limit: 5/5m
    on_failure: closed
  - name: api
    match: ["/api/"]
    key: ["header:X-API-Key"]
    algorithm: token-bucket
    limit: 100/1h
    tiers: {pro: 1000/1h}
  - name: address # bounds a client that sends random API keys
    match: ["/api/"]
    key: [ip]
    algorithm: sliding-window
    limit: 3000/1m
