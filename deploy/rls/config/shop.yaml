domain: shop
charging: all_or_nothing
descriptors:
  - key: remote_address
    rate_limit: {unit: minute, requests_per_unit: 600}
  - key: header_match
    value: login
    descriptors:
      - key: remote_address
        rate_limit:
          limit: [sliding-log 5/5m, sliding-log 50/1d]
          on_failure: closed
