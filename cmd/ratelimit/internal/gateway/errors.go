package gateway

import (
	"log/slog"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit/internal/problem"
)

const invalidTargetDetail = "The request target is not a path."

// requirePathTarget rejects a request that the policies and the upstream could route differently,
// such as "POST /login#x" or "POST x:http://host/login".
func requirePathTarget(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodConnect || !strings.HasPrefix(r.URL.RequestURI(), "/") ||
			r.URL.Opaque != "" || strings.Contains(r.RequestURI, "#") {
			problem.Write(w, http.StatusBadRequest, invalidTargetDetail)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// A throttledLogger logs errors that every request can repeat, at most once per second.
type throttledLogger struct {
	logger   *slog.Logger
	throttle rate.Sometimes
}

func newThrottledLogger(logger *slog.Logger) *throttledLogger {
	return &throttledLogger{logger: logger, throttle: rate.Sometimes{Interval: time.Second}}
}

func (l *throttledLogger) logError(message string, attributes ...slog.Attr) {
	l.throttle.Do(func() { l.logger.Error(message, slog.GroupAttrs("", attributes...)) })
}
