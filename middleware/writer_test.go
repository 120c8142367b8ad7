package middleware_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/rltest"
)

// forEachWriter serves handler with the server's ResponseWriter, and with the wrapper that RefundIf
// requires.
func forEachWriter(t *testing.T, handler http.HandlerFunc, test func(*testing.T, *http.Response)) {
	t.Helper()
	for name, refundIf := range map[string]func(int) bool{"plain": nil, "watched": func(int) bool { return true }} {
		t.Run(name, func(t *testing.T) {
			p := rltest.NewMinutePolicy("p", 5, nil)
			p.RefundIf = refundIf
			server := httptest.NewServer(rltest.OpenMemory(t).NewLimiter(nil).Enforce(p)(handler))
			defer server.Close()
			server.Client().Timeout = 20 * time.Second
			response, err := server.Client().Get(server.URL)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			test(t, response)
		})
	}
}

func TestWriter_SupportsFlush(t *testing.T) {
	for name, flush := range map[string]func(http.ResponseWriter){
		"Flusher":            func(w http.ResponseWriter) { w.(http.Flusher).Flush() },
		"ResponseController": func(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() },
	} {
		t.Run(name, func(t *testing.T) {
			forEachWriter(t, func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, "early")
				flush(w)
				<-r.Context().Done()
			}, func(t *testing.T, response *http.Response) {
				early, err := io.ReadAll(io.LimitReader(response.Body, 5))
				if string(early) != "early" || response.Header.Get(rltest.HeaderRemaining) != "4" {
					t.Errorf("got %q, %v, with %v", early, err, response.Header)
				}
			})
		})
	}
}

func TestWriter_SupportsHijackAndDeadlines(t *testing.T) {
	forEachWriter(t, func(w http.ResponseWriter, _ *http.Request) {
		control, later := http.NewResponseController(w), time.Now().Add(time.Hour)
		if err := errors.Join(control.SetReadDeadline(later), control.SetWriteDeadline(later), control.EnableFullDuplex()); err != nil {
			t.Error(err)
		}
		conn, _, err := w.(http.Hijacker).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 418 Hijacked\r\n\r\n")
	}, func(t *testing.T, response *http.Response) {
		if response.Status != "418 Hijacked" {
			t.Errorf("got %q", response.Status)
		}
	})
}

func TestWriter_AddsNoInterfaces(t *testing.T) {
	p := rltest.NewMinutePolicy("p", 5, nil)
	p.RefundIf = func(int) bool { return true }
	w := rltest.Request{}.Send(rltest.OpenMemory(t).NewLimiter(nil).Enforce(p)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, hijacks := w.(http.Hijacker)
		_, _, err := http.NewResponseController(w).Hijack()
		fmt.Fprint(w, hijacks, errors.Is(err, http.ErrNotSupported))
	})))
	if w.Body.String() != "false true" {
		t.Errorf("got %q", w.Body)
	}
}

// However a handler starts its response, RefundIf receives the status that the client receives.
func TestRefundIf_ReceivesSentStatus(t *testing.T) {
	for name, begin := range map[string]func(http.ResponseWriter){
		"nothing":       func(http.ResponseWriter) {},
		"WriteHeader":   func(w http.ResponseWriter) { w.WriteHeader(http.StatusAccepted) },
		"early hints":   func(w http.ResponseWriter) { w.WriteHeader(http.StatusEarlyHints) },
		"Write":         func(w http.ResponseWriter) { _, _ = w.Write([]byte("x")) },
		"WriteString":   func(w http.ResponseWriter) { _, _ = io.WriteString(w, "x") },
		"ReadFrom":      func(w http.ResponseWriter) { _, _ = io.CopyN(w, bytes.NewBufferString("x"), 1) },
		"ReadFrom none": func(w http.ResponseWriter) { _, _ = io.CopyN(w, new(bytes.Buffer), 1) },
		"Flush":         func(w http.ResponseWriter) { w.(http.Flusher).Flush() },
		"FlushError":    func(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() },
	} {
		t.Run(name, func(t *testing.T) {
			p, observed := rltest.NewMinutePolicy("p", 5, nil), make(chan int, 1)
			p.RefundIf = func(status int) bool { observed <- status; return false }
			server := httptest.NewUnstartedServer(rltest.OpenMemory(t).NewLimiter(nil).Enforce(p)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				begin(w)
				w.WriteHeader(http.StatusUnauthorized)
			})))
			server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError) // discards the warning about the second WriteHeader
			server.Start()
			defer server.Close()
			response, err := server.Client().Get(server.URL)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if _, err := io.ReadAll(response.Body); err != nil || len(observed) == 0 {
				t.Fatalf("RefundIf was not called (%v)", err)
			}
			if status := <-observed; status != response.StatusCode {
				t.Errorf("RefundIf received %d, and the client received %d", status, response.StatusCode)
			}
		})
	}
}

func TestRequest_MultipartTempFilesAreRemoved(t *testing.T) {
	tempDirectory := t.TempDir()
	t.Setenv("TMPDIR", tempDirectory)
	countFiles := func() int { entries, _ := os.ReadDir(tempDirectory); return len(entries) }
	server := httptest.NewServer(rltest.OpenMemory(t).NewLimiter(nil).Enforce(rltest.NewMinutePolicy("p", 1, nil))(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if err := r.ParseMultipartForm(0); err != nil || countFiles() != 1 {
			t.Errorf("the upload is in %d files: %v", countFiles(), err)
		}
	})))

	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	upload, _ := form.CreateFormFile("upload", "a.txt")
	fmt.Fprint(upload, "content")
	_ = form.Close()
	response, err := server.Client().Post(server.URL, form.FormDataContentType(), &body)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if server.Close(); countFiles() != 0 {
		t.Errorf("%d files are left", countFiles())
	}
}

func TestRequest_PatternIsVisibleToOuterMiddleware(t *testing.T) {
	r := rltest.Request{Path: "/shop/items/7"}.Build()
	rltest.OpenMemory(t).NewLimiter(nil).Enforce(rltest.NewMinutePolicy("p", 1, nil))(rltest.NewShopMux(rltest.EchoBody)).ServeHTTP(httptest.NewRecorder(), r)
	if r.Pattern != "/shop/items/{id}" {
		t.Errorf("the pattern is %q", r.Pattern)
	}
}
