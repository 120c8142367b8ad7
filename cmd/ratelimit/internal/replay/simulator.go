package replay

import (
	"errors"
	"log/slog"
	"math"
	"net/http"
	"slices"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/middleware"
)

// A simulator converts log entries to claims, and passes those to its evaluator.
type simulator struct {
	file      *config.File
	policies  []*policy
	limiter   *ratelimit.Limiter
	extractor *middleware.Simulator
	evaluator *evaluator
	batch     batch

	report                  Report
	firstMicros, lastMicros int64
	hostlessCount           int // requests whose line has no host

	// The remaining fields describe the current request.
	entry              *accesslog.Entry
	request            reusableRequest
	matchedIndexes     []int
	isFromTrustedProxy bool
}

func newSimulator(file *config.File) *simulator {
	s := &simulator{file: file, evaluator: new(evaluator)}
	enforced := file.Policies()
	for i, source := range enforced {
		p := newPolicy(source, file.Needs(source.Name))
		s.policies = append(s.policies, p)
		if len(p.needs) > 0 {
			enforced[i].Skip = func(r *http.Request) bool {
				return p.Skip != nil && p.Skip(r) || p.countUnmetNeed(s.entry, s.isFromTrustedProxy)
			}
		}
	}
	s.limiter = ratelimit.NewInMemory(&ratelimit.Options{
		Clock:   s.evaluator.getTime,
		MaxKeys: math.MaxInt, // only expired counters are evicted
		Logger:  slog.New(slog.DiscardHandler),
	})
	s.extractor = middleware.NewSimulator(s.limiter.EnforceSelected(enforced, s.selectPolicies)(http.NotFoundHandler()))
	s.evaluator.start(s.extractor.NewEvaluation())
	return s
}

func (s *simulator) addEntry(entry *accesslog.Entry) {
	if s.report.Requests++; s.report.Requests == 1 {
		s.firstMicros = entry.TimeMicros
	}
	if entry.Host == "" {
		s.hostlessCount++
	}
	s.entry, s.lastMicros = entry, entry.TimeMicros

	b := &s.batch
	claims, clientIP, err := s.extractor.AppendClaims(b.claims, s.request.load(entry))
	if err != nil {
		s.report.Rejected++
	}
	if len(claims) == len(b.claims) {
		return
	}
	for i := len(b.claims); i < len(claims); i++ {
		claim := &claims[i]
		p := s.findMatchedPolicy(claim.Policy.Name)
		b.samples = append(b.samples, claimSample{tier: p.findTier(claim.Tier), timeMicros: entry.TimeMicros, isRefunded: p.isRefunded(entry.Status)})
	}
	b.requests, b.claims = append(b.requests, pendingRequest{clientIP, len(claims) - len(b.claims)}), claims
	if len(claims) >= claimsPerBatch {
		s.batch = s.evaluator.submitBatch(s.batch)
	}
}

func (s *simulator) findMatchedPolicy(name string) *policy {
	return s.policies[s.matchedIndexes[slices.IndexFunc(s.matchedIndexes, func(i int) bool { return s.policies[i].Name == name })]]
}

// selectPolicies selects as the file's own middleware does, and counts the signs of a misconfigured proxy.
func (s *simulator) selectPolicies(r *http.Request) (_ ratelimit.Selection, err error) {
	if s.matchedIndexes, err = s.file.Match(r, s.matchedIndexes); err != nil || len(s.matchedIndexes) == 0 {
		return ratelimit.Selection{}, err
	}
	clientIP := s.entry.PeerIP
	if s.isFromTrustedProxy = s.file.Trusts(r); s.isFromTrustedProxy {
		clientIP = s.file.ClientIP(r)
	}
	switch isLocal := clientIP.IsPrivate() || clientIP.IsLoopback() || !clientIP.IsValid(); {
	case s.isFromTrustedProxy && clientIP == s.entry.PeerIP:
		s.report.CountedAsProxy++
	case !s.isFromTrustedProxy && isLocal && len(r.Header[s.file.ClientIPHeader()]) > 0:
		s.report.FromUntrustedProxy++
	}
	return ratelimit.Selection{Indexes: s.matchedIndexes, ClientIP: clientIP}, nil
}

// close returns when every entry has been decided.
func (s *simulator) close() error {
	s.evaluator.submitBatch(s.batch)
	return errors.Join(s.evaluator.stop(), s.limiter.Close())
}
