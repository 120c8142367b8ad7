package middleware

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/ratelimit/ratelimit/internal/engine"
)

var errRefusedEarly = errors.New("the request was refused before its body was read")

// A bodyGuard replaces a request's body while the policies' functions run. Before the first Read it
// checks the claims that are complete by then, so that a client with a ban or a cached refusal cannot
// make the server buffer a body.
type bodyGuard struct {
	ctx             context.Context
	body            io.ReadCloser
	evaluation      *engine.Evaluation // nil after the first Read, and after uninstall
	completedClaims *claimSet

	currentPolicy *mountedPolicy // whose functions are running
	isRefused     bool
}

func (g *bodyGuard) install(ctx context.Context, r *http.Request, evaluation *engine.Evaluation, completedClaims *claimSet) {
	g.ctx, g.body, g.evaluation, g.completedClaims = ctx, r.Body, evaluation, completedClaims
	r.Body = g
}

// uninstall restores the body of r, unless a function has wrapped g in another one.
func (g *bodyGuard) uninstall(r *http.Request) {
	g.evaluation = nil
	if r.Body == io.ReadCloser(g) {
		r.Body = g.body
	}
}

func (g *bodyGuard) Read(p []byte) (int, error) {
	if evaluation := g.evaluation; evaluation != nil {
		g.evaluation = nil
		if g.currentPolicy != nil {
			g.currentPolicy.readsBody.Store(true)
		}
		g.isRefused = evaluation.RefuseEarly(g.ctx, g.completedClaims.contains)
	}
	if g.isRefused {
		return 0, errRefusedEarly
	}
	return g.body.Read(p)
}

func (g *bodyGuard) Close() error { return g.body.Close() }
