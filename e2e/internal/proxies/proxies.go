// Package proxies runs the real nginx, Traefik and Caddy with the configurations in deploy/, and
// the gateways that they call. Everything listens on loopback and ends with its test.
package proxies

import (
	"bytes"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/internal/installed"
)

// A Program is a proxy's name on the PATH.
type Program string

// The programs.
const (
	Nginx   Program = "nginx"
	Traefik Program = "traefik"
	Caddy   Program = "caddy"
)

// All lists the programs.
var All = []Program{Nginx, Traefik, Caddy}

// A Proxy is a running program.
type Proxy struct {
	Addr string
	// AccessLog is the path of its log: combined for nginx, JSON for the others.
	AccessLog string
}

// Start runs a program that sends auth requests to the gateway address, and forwards admitted
// requests to the service address.
func Start(tb testing.TB, program Program, gateway, service string) *Proxy {
	tb.Helper()
	return start(tb, program, gateway, service, false)
}

// LoadBalancerIP is the address that [StartBehindLoadBalancer] has a program trust.
const LoadBalancerIP = "127.0.0.1"

// StartBehindLoadBalancer is [Start] with the settings that docs/gateway.md gives for a proxy behind a load balancer.
func StartBehindLoadBalancer(tb testing.TB, program Program, gateway, service string) *Proxy {
	tb.Helper()
	return start(tb, program, gateway, service, true)
}

func start(tb testing.TB, program Program, gateway, service string, isBehindLoadBalancer bool) *Proxy {
	tb.Helper()
	installed.Program(tb, string(program))
	dir := tb.TempDir()
	l := &launcher{
		Addr: findFreeAddress(tb), AccessLog: filepath.Join(dir, "access.log"),
		tb: tb, dir: dir, gateway: gateway, service: service, isBehindLoadBalancer: isBehindLoadBalancer,
	}
	map[Program]func(){Nginx: l.startNginx, Traefik: l.startTraefik, Caddy: l.startCaddy}[program]()
	return &l.Proxy
}

// AwaitLog returns the access log once it has at least lineCount lines. A proxy logs after it has responded.
func (p *Proxy) AwaitLog(tb testing.TB, lineCount int) (log []byte) {
	tb.Helper()
	waitUntil(tb, "the access log", func() bool {
		log, _ = os.ReadFile(p.AccessLog) // it may not exist yet
		return bytes.Count(log, []byte("\n")) >= lineCount
	})
	return log
}

// Client returns a client whose requests come from a loopback address such as 127.0.0.2.
func Client(tb testing.TB, from string) *http.Client {
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
	transport := &http.Transport{DialContext: dialer.DialContext}
	tb.Cleanup(transport.CloseIdleConnections)
	return &http.Client{
		Transport: transport, Timeout: timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

type launcher struct {
	Proxy
	tb                    testing.TB
	dir, gateway, service string
	isBehindLoadBalancer  bool
}

func (l *launcher) selectSetting(atEdge, behindLoadBalancer string) string {
	if l.isBehindLoadBalancer {
		return behindLoadBalancer
	}
	return atEdge
}

func (l *launcher) writeFile(name, text string) string {
	l.tb.Helper()
	path := filepath.Join(l.dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		l.tb.Fatal(err)
	}
	return path
}

// readDeployFile returns a file of deploy/ in which only the addresses and the given texts are changed.
func (l *launcher) readDeployFile(name string, replacements ...string) string {
	l.tb.Helper()
	text, err := os.ReadFile(GetDeployPath(l.tb, name))
	if err != nil {
		l.tb.Fatal(err)
	}
	replacements = append(replacements, "127.0.0.1:8080", l.gateway, "127.0.0.1:3000", l.service)
	for i := 0; i < len(replacements); i += 2 {
		if !bytes.Contains(text, []byte(replacements[i])) {
			l.tb.Fatalf("deploy/%s no longer has %q", name, replacements[i])
		}
	}
	return strings.NewReplacer(replacements...).Replace(string(text))
}

func (l *launcher) startNginx() {
	main := l.writeFile("nginx.conf", `
		daemon off;
		master_process off;
		pid nginx.pid;
		error_log stderr notice;
		events {}
		http {
			access_log access.log combined;
			client_body_temp_path body;
			proxy_temp_path proxy;
			fastcgi_temp_path fastcgi;
			scgi_temp_path scgi;
			uwsgi_temp_path uwsgi;
			`+l.selectSetting("", "real_ip_header X-Forwarded-For; set_real_ip_from "+LoadBalancerIP+";")+`
			`+l.readDeployFile("nginx.conf", "0.0.0.0:8000", l.Addr, "# auth_request_set", "auth_request_set", "# add_header", "add_header")+`
		}`)
	spawn(l.tb, l.dir, "nginx", "-p", l.dir, "-c", main).waitForOutput(`nginx/\d`)
}

func (l *launcher) startTraefik() {
	routes := l.readDeployFile("traefik.yaml", "trustForwardHeader: false", "trustForwardHeader: "+l.selectSetting("false", "true"))
	spawn(l.tb, l.dir, "traefik",
		"--global.checkNewVersion=false", "--global.sendAnonymousUsage=false", "--log.level=DEBUG", "--log.noColor",
		"--accesslog.filePath="+l.AccessLog, "--accesslog.format=json",
		"--entrypoints.web.address="+l.Addr,
		l.selectSetting("--entrypoints.web.forwardedHeaders.insecure=false", "--entrypoints.web.forwardedHeaders.trustedIPs="+LoadBalancerIP),
		"--providers.file.filename="+l.writeFile("routes.yaml", routes),
	).waitForOutput(`Creating middleware.*ratelimit@file`)

	// The routes take effect a moment after they are logged, and only a request shows when.
	// Until then Traefik returns 404, which it may leave out of its log.
	client := Client(l.tb, "127.0.0.1")
	waitUntil(l.tb, "Traefik's routes", func() bool {
		response, err := client.Get("http://" + l.Addr + "/.ready")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		return response.StatusCode != http.StatusNotFound
	})
	waitUntil(l.tb, "the last probe in Traefik's log", func() bool {
		return bytes.Contains(l.AwaitLog(l.tb, 1), []byte("service@file"))
	})
	if err := os.Truncate(l.AccessLog, 0); err != nil {
		l.tb.Fatal(err)
	}
}

func (l *launcher) startCaddy() {
	host, port, _ := net.SplitHostPort(l.Addr)
	site := "http://:" + port + " {\nbind " + host + "\nlog {\nformat json\noutput file " + l.AccessLog + "\n}"
	trust := l.selectSetting("", "servers {\ntrusted_proxies static "+LoadBalancerIP+"\n}\n")
	main := l.writeFile("Caddyfile", "{\nadmin off\nauto_https off\npersist_config off\n"+trust+"}\n"+l.readDeployFile("Caddyfile", "http://:8000 {", site, "# import", "import"))
	spawn(l.tb, l.dir, "caddy", "run", "--config", main).waitForOutput("serving initial configuration")
}
