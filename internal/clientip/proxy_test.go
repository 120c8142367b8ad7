package clientip_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func newRequest(peer, headerName, value string) *http.Request {
	return &http.Request{RemoteAddr: peer + ":4000", Header: http.Header{http.CanonicalHeaderKey(headerName): {value}}}
}

func TestProxyDetector(t *testing.T) {
	for name, tc := range map[string]struct {
		trusted             []string // nil for no Options.ClientIP
		peer, header, value string   // INDEX and PEER vary with the request
		requestCount        int
		expectedProxy       string // "" for no log line
	}{
		"private proxy":       {nil, "10.0.0.1", "X-Forwarded-For", "203.0.113.INDEX", 1, "10.0.0.1"},
		"public CDN":          {nil, "198.51.100.1", "X-Forwarded-For", "203.0.113.INDEX", 200, "198.51.100.1"},
		"RFC 7239":            {nil, "198.51.100.1", "Forwarded", "for=203.0.113.INDEX", 200, "198.51.100.1"},
		"untrusted CDN":       {[]string{"10.0.0.0/8"}, "10.0.0.1", "X-Forwarded-For", "203.0.113.INDEX, 198.51.100.1, 10.0.0.2", 200, "198.51.100.1"},
		"untrusted ingress":   {[]string{"198.51.100.0/24"}, "10.0.0.1", "X-Forwarded-For", "203.0.113.INDEX, 198.51.100.1", 200, "10.0.0.1"},
		"correct ranges":      {[]string{"10.0.0.0/8"}, "10.0.0.1", "X-Forwarded-For", "203.0.113.INDEX, 10.0.0.2", 200, ""},
		"few clients":         {nil, "198.51.100.1", "X-Forwarded-For", "203.0.113.INDEX", 9, ""},
		"office proxy":        {nil, "198.51.100.1", "X-Forwarded-For", "192.168.0.INDEX", 200, ""},
		"one forged per peer": {[]string{"10.0.0.0/8"}, "10.0.0.1", "X-Forwarded-For", "192.0.2.1, 203.0.113.INDEX", 200, ""},
		"many forging peers":  {[]string{"10.0.0.0/8"}, "10.0.0.1", "X-Forwarded-For", "2001:db8::INDEX, 203.0.113.PEER", 5000, "203.0.113.1"},
	} {
		t.Run(name, func(t *testing.T) {
			var log strings.Builder
			var detector clientip.ProxyDetector
			logger, findClientIP := slog.New(slog.NewTextHandler(&log, nil)), keyfuncs.BehindProxies(tc.trusted...)
			for i := range tc.requestCount {
				value := strings.NewReplacer("INDEX", fmt.Sprint(i+1), "PEER", fmt.Sprint(i%200+1)).Replace(tc.value)
				r := newRequest(tc.peer, tc.header, value)
				detector.Observe(logger, r, findClientIP(r), tc.trusted != nil)
			}
			isLogged := strings.Count(log.String(), "level=ERROR") == 1 && strings.Contains(log.String(), "proxy="+tc.expectedProxy+"\n")
			if tc.expectedProxy == "" && log.Len() > 0 || tc.expectedProxy != "" && !isLogged {
				t.Errorf("expected proxy %q, logged:\n%s", tc.expectedProxy, &log)
			}
		})
	}
}

func TestIsRelayed(t *testing.T) {
	for line, expected := range map[string]bool{
		"Accept: */*": false, "X-Forwarded-For: ": false, "X-Forwarded-For: 10.0.0.1": false, "Forwarded: for=10.0.0.1": false,
		"X-Forwarded-For: 10.0.0.1, 203.0.113.7": true, "X-Real-IP: 203.0.113.7": true, "Forwarded: for=203.0.113.7": true,
		"Forwarded: for=_hidden": true, "X-Forwarded-For: 0.0.0.0": true, "X-Forwarded-For: 64:ff9b::10.0.0.1": true,
	} {
		name, value, _ := strings.Cut(line, ": ")
		r := newRequest("10.0.0.1", name, value)
		if actual := clientip.IsRelayed(r, clientip.Peer(r)); actual != expected {
			t.Errorf("%s: actual %v", line, actual)
		}
	}
	if clientip.IsRelayed(newRequest("10.0.0.1", "X-Forwarded-For", "203.0.113.7"), clientip.Parse("203.0.113.7")) {
		t.Error("a client behind a trusted proxy counts as a proxy")
	}
}
