# Traefik sends the gateway an auth request for each request. This is dynamic configuration:
#   traefik --entrypoints.web.address=:8000 --providers.file.filename=traefik.yaml
http:
  routers:
    service:
      entryPoints: [web]
      rule: PathPrefix(`/`)
      middlewares: [strip-headers, ratelimit]
      service: service

  middlewares:
    # The gateway trusts Traefik, so set or clear each header that names a user, a tier or a cost.
    strip-headers:
      headers:
        customRequestHeaders:
          X-User: ""
          X-Tier: ""
          # With trustForwardHeader, Traefik would send these instead of the actual request's values,
          # and a load balancer forwards them as the client sent them. The service still receives Host.
          X-Forwarded-Method: ""
          X-Forwarded-Uri: ""
          X-Forwarded-Host: ""
    ratelimit:
      forwardAuth:
        address: http://127.0.0.1:8080/traefik
        trustForwardHeader: false
        maxResponseBodySize: 4096
        # These go to the service, which may copy them into its response.
        # Traefik itself relays them to the client only with a refusal.
        authResponseHeadersRegex: ^(X-)?Ratelimit

  services:
    service:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
