# No decision here depends on how fast the test runs.
trusted_proxies: [127.0.0.1]
policies:
  - {name: login, match: ["POST /login"], key: ip, limit: sliding-log 5/1h}
  - {name: search, match: ["/поиск/"], key: "query:key", limit: token-bucket 4/day}
  - {name: address, match: ["/поиск/"], key: ip, limit: sliding-log 6/day}
  - {name: pause, match: ["/pause"], key: ip, limit: sliding-log 1/1s}
  - {name: keyed, match: ["/keyed"], key: "header:X-API-Key", limit: token-bucket 2/day}
