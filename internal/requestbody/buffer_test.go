package requestbody

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
)

var megabyte = strings.Repeat("a", 1<<20)

func bufferBody(ctx context.Context, body string) (*http.Request, error) {
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", strings.NewReader(body))
	_, err := Attach(r).ReadAll(r, 1<<20)
	return r, err
}

// A stalledReader blocks until ctx is canceled.
type stalledReader struct{ ctx context.Context }

func (s stalledReader) Read([]byte) (int, error) {
	<-s.ctx.Done()
	return 0, s.ctx.Err()
}

func TestBudget_BoundsUnfinishedBodies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const requestCount = 1000
		ctx, cancel := context.WithCancel(t.Context())
		refusals := make(chan error, requestCount)
		for range requestCount {
			go func() {
				r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", io.MultiReader(strings.NewReader(megabyte[1:]), stalledReader{ctx}))
				defer Release(r)
				r.ContentLength = 1 << 20
				if _, err := Attach(r).ReadAll(r, 1<<20); errors.Is(err, ErrBudgetExhausted) {
					refusals <- err
				}
			}()
			synctest.Wait()
		}
		runtime.GC()
		var stats runtime.MemStats
		if runtime.ReadMemStats(&stats); stats.HeapAlloc > budgetBytes+32<<20 || len(refusals) < 860 || len(refusals) > 880 {
			t.Errorf("the heap is %d MiB, and %d requests were refused", stats.HeapAlloc>>20, len(refusals))
		}
		if _, err := bufferBody(ctx, megabyte[:smallBytes]); err != nil {
			t.Errorf("a small body: %v", err)
		}
		cancel()
		if synctest.Wait(); reservedBytes.Load() != 0 {
			t.Errorf("%d bytes remain reserved", reservedBytes.Load())
		}
	})
}

func TestBudget_ShareIsReturned(t *testing.T) {
	for name, release := range map[string]func(*http.Request, context.CancelFunc){
		"Release":      func(r *http.Request, _ context.CancelFunc) { Release(r) },
		"handler read": func(r *http.Request, _ context.CancelFunc) { _, _ = io.Copy(io.Discard, r.Body) },
		"cancellation": func(_ *http.Request, cancel context.CancelFunc) { cancel() },
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			r, err := bufferBody(ctx, megabyte)
			before := reservedBytes.Load()
			release(r, cancel)
			if synctest.Wait(); err != nil || before == 0 || reservedBytes.Load() != 0 {
				t.Errorf("%s: %d bytes reserved before and %d after, error %v", name, before, reservedBytes.Load(), err)
			}
			runtime.KeepAlive(r)
		})
	}
}

func TestBudget_SingleBodyMayExceedIt(t *testing.T) {
	var first, second reservation
	defer first.release()
	if err := first.grow(2 * budgetBytes); err != nil || !errors.Is(second.grow(1), ErrBudgetExhausted) {
		t.Errorf("the first reservation: %v; the second has %d bytes", err, second.bytes.Load())
	}
}
