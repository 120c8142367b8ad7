package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"time"
)

// httpLoad is a workload of wrk against a server in the implementation's process.
type httpLoad struct {
	clients int
	quota   quota
}

type httpTrial struct {
	*harness
	server          *http.Server
	url             string
	nextClientIndex int // each iteration continues where the last one stopped, so that all clients are used
}

func (l httpLoad) startTrial(spec trialSpec) (trial, error) {
	cfg, clientCount := limiterConfig{quota: l.quota}, capCount(l.clients, spec.MaxClients)
	if spec.algorithm == leakyBucket {
		// Fast enough that no request is delayed. Usage drains during the row, so the verifier detects only overcounts.
		cfg.quota = quota{100, time.Second}
	}
	h, err := newHarness(spec, clientCount, cfg)
	if err != nil {
		return nil, err
	}
	t := &httpTrial{harness: h}
	if err = h.prefillClients(0, clientCount, 1); err == nil {
		err = t.startServer(t.newHandler())
	}
	if err != nil {
		h.close()
		return nil, err
	}
	return t, nil
}

func (t *httpTrial) startServer(handler http.Handler) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	t.url, t.server = "http://"+listener.Addr().String(), &http.Server{Handler: handler}
	go func() {
		if err := t.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			t.failure.store(err)
		}
	}()
	return nil
}

// newHandler counts a request as unconfirmed until it is served, because wrk drops those in flight when it exits.
func (t *httpTrial) newHandler() http.Handler {
	verifyRequest := t.limiter.verifyRequest
	limited := t.limiter.wrapHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if counts := t.verifier.getCountsByID(getUserID(r)); counts != nil && !t.refundsAll {
			counts.unconfirmed.Add(-1)
			counts.admitted.Add(1)
		}
		if verifyRequest != nil {
			if err := verifyRequest(r); err != nil {
				t.failure.store(err)
			}
		}
		_, _ = io.WriteString(w, "ok")
	}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if counts := t.verifier.getCountsByID(getUserID(r)); counts != nil {
			counts.unconfirmed.Add(1)
		}
		limited.ServeHTTP(w, r)
	})
}

func (t *httpTrial) runIteration(duration time.Duration) (measurements, error) {
	ids := slices.Concat(t.verifier.ids[t.nextClientIndex:], t.verifier.ids[:t.nextClientIndex])
	return t.measureLoad(func() (loadResult, error) {
		r, err := runWrk(t.url, ids, duration)
		t.nextClientIndex = (t.nextClientIndex + r.decisionCount) % len(ids)
		if r.errorCount > 0 && t.class == classOurs {
			t.failure.store(fmt.Errorf("%d requests were refused or timed out", r.errorCount))
		}
		return r, err
	})
}

func (t *httpTrial) finish() error {
	return errors.Join(t.server.Shutdown(context.Background()), t.harness.finish())
}
