package accesslog

import (
	"strings"
	"sync"
)

// A definition is the source of a Format. In its template, $_ is a field that is not read.
type definition struct {
	names          []string
	template       string
	optionalFields []string
	escaping       escaping
	isExtensible   bool
	// needsName is set if other layouts look the same, so that the format is never detected.
	needsName bool
}

const commonFields = `$remote_user [$time_local] "$request" $status $body_bytes_sent`

var combinedFields = []string{` "$http_referer"`, ` "$http_user_agent"`, ` "$http_x_forwarded_for"`}

var knownFormats = []definition{
	{
		names:    []string{"combined", "common", "traefik-common"},
		template: `$remote_addr $remote_ident ` + commonFields, optionalFields: combinedFields,
	},
	{
		names:    []string{"vhost_combined"},
		template: `$server_name $remote_addr $remote_ident ` + commonFields, optionalFields: combinedFields,
	},
	{
		names: []string{"ingress-nginx"},
		template: `$remote_addr - ` + commonFields + ` "$http_referer" "$http_user_agent" $request_length $request_time ` +
			`[$_] [$_] $upstream_addr $upstream_response_length $upstream_response_time $upstream_status $_`,
	},
	{
		names: []string{"lighttpd"}, needsName: true,
		template: `$remote_addr $host ` + commonFields, optionalFields: combinedFields,
	},
	{
		// The logger's name excludes the error log, whose lines also have a request and a status.
		names: []string{"caddy"},
		template: `{"logger": "http.log.access$_", "ts": "$msec", "duration": "$request_time", "status": "$status",
			"request": {"remote_ip": "$remote_addr", "remote_addr": "$remote_addr", "client_ip": "$client_addr",
				"method": "$request_method", "host": "$host", "uri": "$request_uri", "headers": {"*": "$http_*"}}}`,
	},
	{
		names: []string{"traefik"},
		template: `{"StartUTC": "$start_time", "StartLocal": "$start_time", "ClientAddr": "$remote_addr", "ClientHost": "$client_addr",
			"RequestMethod": "$request_method", "RequestHost": "$host", "RequestPath": "$request_uri",
			"DownstreamStatus": "$status", "request_*": "$http_*"}`,
	},
	{
		names: []string{"nginx-json"}, needsName: true,
		template: `{"time_local": "$time_local", "time_iso8601": "$time_iso8601", "msec": "$msec", "request_time": "$request_time",
			"remote_addr": "$remote_addr", "request": "$request", "request_method": "$request_method", "request_uri": "$request_uri",
			"host": "$host", "http_host": "$http_host", "status": "$status", "http_*": "$http_*"}`,
	},
	{
		names: []string{"alb"}, isExtensible: true,
		template: `$_ $time_iso8601 $_ $remote_addr:$remote_port $_ $_ $_ $_ $status $_ $request_length $bytes_sent ` +
			`"$request" "$http_user_agent" $_ $_ $_ "$_" "$_" "$_" $_ $start_time`,
	},
	{
		names: []string{"cloudfront"}, isExtensible: true, escaping: percentEscaping,
		template: strings.Join(strings.Fields(`${time:%F} ${time:%T} $_ $bytes_sent $remote_addr $request_method $_ $request_uri $status
			$http_referer $http_user_agent $args $_ $_ $_ $host $_ $request_length $_ $http_x_forwarded_for`), "\t"),
	},
	{
		names: []string{"envoy"}, escaping: noEscaping,
		template: `[$start_time] "$request" $status $_ $request_length $bytes_sent $_ $_ ` +
			`"$http_x_forwarded_for" "$http_user_agent" "$_" "$host" "$_"`,
	},
	{
		names: []string{"istio"}, escaping: noEscaping,
		template: `[$start_time] "$request" $status $_ $_ $_ "$_" $request_length $bytes_sent $_ $_ ` +
			`"$http_x_forwarded_for" "$http_user_agent" "$_" "$host" "$_" $_ $_ $_ $remote_addr $_ $_`,
	},
	{
		// The members of Istio's default, and of Envoy Gateway's. Any other may hold the client's address.
		names: []string{"envoy-json"}, needsName: true,
		template: `{"start_time": "$start_time", "downstream_remote_address": "$remote_addr", "method": "$request_method",
			"response_code": "$status", "path": "$request_uri", "x-envoy-origin-path": "$request_uri", "authority": "$host", ":authority": "$host",
			"user_agent": "$http_user_agent", "x_forwarded_for": "$http_x_forwarded_for", "*": "$http_*"}`,
	},
	{
		names: []string{"haproxy"}, escaping: noEscaping,
		template: `$remote_addr:$remote_port [${time:%d/%b/%Y:%T}] $_ $_ $_ $status $_ $_ $_ $_ $_ $_ $captured_headers"$request"`,
	},
}

// ListFormatNames returns the names that [ParseFormat] accepts.
func ListFormatNames() (names []string) {
	for _, d := range knownFormats {
		names = append(names, d.names...)
	}
	return names
}

// getDetectableFormats returns the formats that are tried when the user names none.
var getDetectableFormats = sync.OnceValue(func() (formats []*Format) {
	for _, d := range knownFormats {
		f, err := d.compile()
		if err != nil {
			panic(err)
		}
		if !d.needsName {
			formats = append(formats, f)
		}
	}
	return formats
})
