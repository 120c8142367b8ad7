# Envoy calls rls on 127.0.0.1:8081 for each request. The limits are in config/shop.yaml.
# This file is validated against Envoy's protobuf schemas. No Envoy binary has run it.
static_resources:
  listeners:
    - address:
        socket_address: {address: 0.0.0.0, port_value: 8000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: front
                use_remote_address: true # otherwise remote_address comes from the client's X-Forwarded-For
                normalize_path: true # otherwise /x/../login and //login would not match below
                merge_slashes: true
                route_config:
                  virtual_hosts:
                    - name: service
                      domains: ["*"]
                      rate_limits:
                        - actions:
                            - remote_address: {}
                        - actions:
                            - header_value_match:
                                descriptor_value: login
                                headers:
                                  - {name: ":path", string_match: {prefix: /login, ignore_case: true}}
                            - remote_address: {}
                      routes:
                        - match: {prefix: /}
                          route: {cluster: service}
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: shop
                      failure_mode_deny: true
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: rls}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: rls
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      load_assignment:
        cluster_name: rls
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8081}
    - name: service
      load_assignment:
        cluster_name: service
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 3000}
