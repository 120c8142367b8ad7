package frameworks

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/rltest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func init() { gin.SetMode(gin.TestMode) }

// startHTTP serves handler, whose routes are POST /login, /item/{id} and /cart.
func startHTTP(t *testing.T, handler http.Handler) sendFunc {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return func(r request) response {
		path, _ := url.JoinPath(server.URL, r.route, r.itemID)
		body := fmt.Sprintf(`{"email": %q, "password": %q}`, r.email, r.password)
		outgoing, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, path, strings.NewReader(body))
		outgoing.Header.Set("Content-Type", "application/json")
		outgoing.Header.Set("Plan", r.plan)
		incoming, err := server.Client().Do(outgoing)
		if err != nil {
			t.Log(err)
			return response{}
		}
		defer incoming.Body.Close()
		_, _ = io.Copy(io.Discard, incoming.Body)
		seconds, _ := strconv.Atoi(incoming.Header.Get("Retry-After"))
		return response{incoming.StatusCode, time.Duration(seconds) * time.Second, incoming.Header.Values(rltest.HeaderRemaining)}
	}
}

// handleHTTP decodes the body, which shows that it is still readable after a key function has read it.
func handleHTTP(r *http.Request) error {
	var body struct{ Password string }
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return err
	}
	return handleRequest(r.Context(), strings.TrimPrefix(r.URL.Path, "/"), body.Password)
}

func addGinRoutes(router *gin.Engine) *gin.Engine {
	for _, path := range []string{"/login", "/item/:id", "/cart"} {
		router.POST(path, func(c *gin.Context) {
			if err := handleHTTP(c.Request); err != nil {
				c.JSON(http.StatusUnauthorized, gin.H{"error": err.Error()})
			}
		})
	}
	return router
}

func addEchoRoutes(router *echo.Echo) *echo.Echo {
	for _, path := range []string{"/login", "/item/:id", "/cart"} {
		router.POST(path, func(c *echo.Context) error {
			if handleHTTP(c.Request()) != nil {
				return echo.ErrUnauthorized // echo writes the status after all middleware has returned
			}
			return c.NoContent(http.StatusOK)
		})
	}
	return router
}

func startGin(t *testing.T, rl *ratelimit.Limiter, policies ...ratelimit.Policy) sendFunc {
	enforcer, err := rl.NewEnforcer(policies...)
	if err != nil {
		t.Fatal(err)
	}
	router := gin.New()
	router.Use(newGinMiddleware(enforcer))
	return startHTTP(t, addGinRoutes(router))
}

func startEcho(t *testing.T, rl *ratelimit.Limiter, policies ...ratelimit.Policy) sendFunc {
	enforcer := newEnforcer(t, rl, policies)
	router := echo.New()
	router.Use(newEchoMiddleware(enforcer))
	return startHTTP(t, addEchoRoutes(router))
}

func startReverseProxy(t *testing.T, rl *ratelimit.Limiter, policies ...ratelimit.Policy) sendFunc {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(rltest.HeaderRemaining, "999") // the upstream's own limiter
		if handleHTTP(r) != nil {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	t.Cleanup(backend.Close)
	upstream, _ := url.Parse(backend.URL)

	proxy := rl.Enforce(policies...)(newReverseProxy(upstream))
	mux := http.NewServeMux()
	mux.Handle("/item/{id}", proxy) // each pattern is one value of keyfuncs.Route
	mux.Handle("/", proxy)
	return startHTTP(t, mux)
}

// wrapForGin is the usual way to run net/http middleware in gin. The handler writes to gin's own
// writer, which the middleware does not see.
func wrapForGin(middleware func(http.Handler) http.Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		isAdmitted := false
		middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			isAdmitted, c.Request = true, r
			c.Next()
		})).ServeHTTP(c.Writer, c.Request)
		if !isAdmitted {
			c.Abort()
		}
	}
}

func expectFiveOfFiftyAttempts(t *testing.T, send sendFunc) {
	t.Helper()
	wrong := request{route: routeLogin, email: "ann@example.com", password: "wrong"}
	expectStatus(t, send, wrong, 5, 401)
	expectStatus(t, send, wrong, 45, 429)
}

func TestEnforce_UnknownStatusInGenericWrapperIsNotRefunded(t *testing.T) {
	for name, newRouter := range map[string]func(func(http.Handler) http.Handler) http.Handler{
		"echo.WrapMiddleware": func(limit func(http.Handler) http.Handler) http.Handler {
			router := echo.New()
			router.Use(echo.WrapMiddleware(limit))
			return addEchoRoutes(router)
		},
		"gin": func(limit func(http.Handler) http.Handler) http.Handler {
			router := gin.New()
			router.Use(wrapForGin(limit))
			return addGinRoutes(router)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var log rltest.Log
			rl := rltest.OpenRedis(t).NewLimiter(&ratelimit.Options{Logger: log.NewLogger()})
			expectFiveOfFiftyAttempts(t, startHTTP(t, newRouter(rl.Enforce(newLoginPolicies(keyfuncs.JSONField("email"))...))))
			if len(log.FindLines("SetRefund")) != 1 {
				t.Errorf("expected one line that names SetRefund in the log: %s", &log)
			}
		})
	}
}

func TestGin_StatusFromOuterErrorMiddlewareIsNotRefunded(t *testing.T) {
	router := gin.New()
	router.Use(func(c *gin.Context) {
		if c.Next(); len(c.Errors) > 0 {
			c.Status(http.StatusUnauthorized)
		}
	})
	router.Use(newGinMiddleware(newEnforcer(t, rltest.NewLimiter(t, nil, nil), newLoginPolicies(keyfuncs.JSONField("email")))))
	router.POST("/login", func(c *gin.Context) { _ = c.Error(errWrongPassword) })
	expectFiveOfFiftyAttempts(t, startHTTP(t, router))
}

// forEachRouter runs test on gin and echo, with the policy on all requests and handler on POST /upload.
func forEachRouter(t *testing.T, policy ratelimit.Policy, handler http.HandlerFunc, test func(*testing.T, http.Handler)) {
	t.Run("gin", func(t *testing.T) {
		router := gin.New()
		router.Use(newGinMiddleware(newEnforcer(t, rltest.NewLimiter(t, nil, nil), []ratelimit.Policy{policy})))
		router.POST("/upload", gin.WrapF(handler))
		test(t, router)
	})
	t.Run("echo", func(t *testing.T) {
		router := echo.New()
		router.Use(newEchoMiddleware(newEnforcer(t, rltest.NewLimiter(t, nil, nil), []ratelimit.Policy{policy})))
		router.POST("/upload", echo.WrapHandler(handler))
		test(t, router)
	})
}

func TestRouters_UnmatchedPathsShareCounter(t *testing.T) {
	forEachRouter(t, rltest.NewMinutePolicy("routes", 1, keyfuncs.Route()), rltest.EchoBody, func(t *testing.T, router http.Handler) {
		rltest.Request{Path: "/missing/1"}.ExpectStatuses(t, router, 404)
		rltest.Request{Path: "/missing/2"}.ExpectStatuses(t, router, 429)
		rltest.Request{Method: http.MethodPost, Path: "/upload"}.ExpectStatuses(t, router, 200)
	})
}

func TestRouters_MultipartTempFilesAreRemoved(t *testing.T) {
	directory := t.TempDir()
	t.Setenv("TMPDIR", directory)
	countFiles := func() int { entries, _ := os.ReadDir(directory); return len(entries) }
	parseUpload := func(_ http.ResponseWriter, r *http.Request) {
		if err := r.ParseMultipartForm(0); err != nil || countFiles() != 1 {
			t.Errorf("the upload is in %d files: %v", countFiles(), err)
		}
	}
	forEachRouter(t, rltest.NewMinutePolicy("uploads", 1, nil), parseUpload, func(t *testing.T, router http.Handler) {
		var body bytes.Buffer
		form := multipart.NewWriter(&body)
		file, err := form.CreateFormFile("upload", "a.txt")
		fmt.Fprint(file, "content")
		if err := cmp.Or(err, form.Close()); err != nil {
			t.Fatal(err)
		}
		server := httptest.NewServer(router)
		incoming, err := server.Client().Post(server.URL+"/upload", form.FormDataContentType(), &body)
		if err != nil {
			t.Fatal(err)
		}
		incoming.Body.Close()
		if server.Close(); incoming.StatusCode != http.StatusOK || countFiles() != 0 {
			t.Errorf("status %d, and %d files remain", incoming.StatusCode, countFiles())
		}
	})
}
