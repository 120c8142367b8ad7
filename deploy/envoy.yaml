# Envoy sends the gateway an auth request for each request.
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
                use_remote_address: true # appends the client IP to X-Forwarded-For
                upgrade_configs:
                  - upgrade_type: websocket # any other upgrade could tunnel requests past the limits
                route_config:
                  virtual_hosts:
                    - name: service
                      domains: ["*"]
                      request_headers_to_remove: [x-user, x-tier]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: service, timeout: 0s} # the default of 15 s would end streams
                # Envoy treats any 5xx from the gateway as a failure of the gateway, and drops its
                # headers. The gateway therefore sends 503 as 403, and this mapper restores it.
                local_reply_config:
                  mappers:
                    - filter:
                        and_filter:
                          filters:
                            - response_flag_filter: {flags: [UAEX]}
                            - status_code_filter:
                                comparison:
                                  op: EQ
                                  value: {default_value: 403, runtime_key: ratelimit.unavailable_status}
                      status_code: 503
                http_filters:
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      transport_api_version: V3
                      status_on_error: {code: ServiceUnavailable}
                      encode_raw_headers: true # otherwise the values of a repeated header are joined with commas
                      # List the headers that policies take keys from. The gateway trusts Envoy, so list
                      # one that names a user, a tier or a cost only if an earlier filter always sets it.
                      allowed_headers:
                        patterns:
                          - exact: x-forwarded-for
                          - exact: x-api-key
                          - exact: origin # for --cors-origin, and with the next for "skip: preflight"
                          - exact: access-control-request-method
                          - exact: x-http-method-override # these three add the policies of the named method
                          - exact: x-http-method
                          - exact: x-method-override
                      http_service:
                        server_uri: {uri: "http://127.0.0.1:8080", cluster: ratelimit, timeout: 15s}
                        path_prefix: /envoy
                        authorization_response:
                          allowed_client_headers_on_success:
                            patterns:
                              - prefix: x-ratelimit-
                              - prefix: ratelimit
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: ratelimit
      load_assignment:
        cluster_name: ratelimit
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8080}
    - name: service
      load_assignment:
        cluster_name: service
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 3000}
