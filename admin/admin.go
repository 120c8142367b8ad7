// Package admin serves a web page and a JSON API for operators. They show the fleet's traffic, the
// most refused clients, usage per policy and the state of Redis, and can look up, reset, ban and
// override a client.
//
//	page := admin.New(rl, admin.Options{
//		Authorize: admin.Loopback(),
//		Policies:  func() []ratelimit.Policy { return []ratelimit.Policy{api, login} },
//	})
//	defer page.Close()
//	mux.Handle("/limits/", page) // in chi: r.Mount("/limits", page)
//
// Each [Handler] publishes its instance's traffic to Redis, so any instance can show the whole fleet.
package admin

import (
	"cmp"
	"crypto/rand"
	"embed"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/problem"
	"github.com/ratelimit/ratelimit/internal/redisnode"
	"github.com/ratelimit/ratelimit/internal/reload"
)

// Options configure a [Handler]. Authorize and Policies are required.
type Options struct {
	// Authorize is called for every request. See [Loopback] and [Password].
	Authorize Authorizer
	// Policies returns the active policies. It is called often, and from any goroutine.
	Policies func() []ratelimit.Policy
	// Reloads is the Status method of the policy file's config.Watcher, if there is one.
	Reloads func() reload.Status
	// Logger receives each change, with its operator. The default is slog.Default().
	Logger *slog.Logger
	// InstanceName labels this instance in the list of the fleet. The default is the host name.
	InstanceName string
}

// A Handler serves the page and the API under whatever prefix it is mounted, stripped or not.
type Handler struct {
	limiter    *ratelimit.Limiter
	options    Options
	instanceID string // unique, unlike Options.InstanceName
	recorder   *recorder
	fleet      *fleet // nil for a limiter in memory
	nodeReader *redisnode.StatusReader
	origins    http.CrossOriginProtection
}

// New returns a handler that records and publishes the limiter's traffic until it is closed.
// It panics if a required option is missing.
func New(l *ratelimit.Limiter, opts Options) *Handler {
	switch {
	case opts.Authorize == nil:
		panic("admin.New: Options.Authorize is required, since the page can ban and unban anyone; see admin.Loopback and admin.Password")
	case opts.Policies == nil:
		panic("admin.New: Options.Policies is required, to look clients up")
	}
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	hostname, _ := os.Hostname() // the page shows the ID too
	opts.InstanceName = cmp.Or(opts.InstanceName, hostname)
	h := &Handler{
		limiter: l, options: opts, instanceID: strings.ToLower(rand.Text()[:8]),
		recorder: startRecorder(l), nodeReader: redisnode.NewStatusReader(l.Client()),
	}
	if l.Client() != nil {
		h.fleet = startFleet(l, h.instanceID, opts.InstanceName, h.recorder)
	}
	return h
}

// Close stops recording, and waits up to a second to publish the final counts. It does not close
// the limiter.
func (h *Handler) Close() error {
	h.recorder.stop()
	if h.fleet != nil {
		h.fleet.stop()
	}
	return nil
}

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// ServeHTTP authorizes r, and serves the page, one of its assets or an API endpoint.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")

	if h.origins.Check(r) != nil {
		problem.Write(w, http.StatusForbidden, "cross-origin requests cannot make changes")
		return
	}
	who, err := h.options.Authorize(r)
	switch {
	case errors.Is(err, errPassword):
		header.Set("WWW-Authenticate", `Basic realm="ratelimit", charset="UTF-8"`)
		problem.Write(w, http.StatusUnauthorized, err.Error())
	case errors.Is(err, errTooManyLogins):
		header.Set("Retry-After", strconv.Itoa(int(loginRefillInterval.Seconds())))
		problem.Write(w, http.StatusTooManyRequests, err.Error())
	case err != nil:
		problem.Write(w, http.StatusForbidden, err.Error())
	default:
		h.routeRequest(request{r, w, who})
	}
}

//go:embed assets
var assets embed.FS

// routeRequest matches the end of the path, since routers differ in whether they strip the prefix.
func (h *Handler) routeRequest(r request) {
	w := r.response
	parent, name := path.Split(getOriginalPath(r.Request))
	directory := path.Base(parent)
	if e, found := endpoints[name]; found && directory == "api" {
		h.serveAPI(r, e)
		return
	}
	switch {
	case directory == "api" && name != "" && !strings.Contains(r.Header.Get("Accept"), "text/html"):
		problem.Write(w, http.StatusNotFound, "the API has no such endpoint")
	case !checkMethod(w, r.Method, http.MethodGet):
	case name == "":
		serveAsset(w, "index.html")
	case directory == "assets" && path.Ext(name) != "":
		serveAsset(w, name)
	case mediaTypes[path.Ext(name)] != "" || name == "favicon.ico":
		problem.Write(w, http.StatusNotFound, "file not found")
	default: // the prefix itself: the page's relative links need the slash
		w.Header().Set("Location", "./"+name+"/")
		w.WriteHeader(http.StatusTemporaryRedirect)
	}
}

// getOriginalPath returns the path as the client sent it, before any router changed it.
func getOriginalPath(r *http.Request) string {
	if original, err := url.ParseRequestURI(r.RequestURI); err == nil {
		return original.EscapedPath()
	}
	return r.URL.EscapedPath()
}

// mediaTypes replaces package mime, which reads the system's table, and that is sometimes wrong.
var mediaTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

func serveAsset(w http.ResponseWriter, name string) {
	content, err := assets.ReadFile("assets/" + name)
	if err != nil {
		problem.Write(w, http.StatusNotFound, "file not found")
		return
	}
	w.Header().Set("Content-Type", mediaTypes[path.Ext(name)])
	_, _ = w.Write(content)
}
