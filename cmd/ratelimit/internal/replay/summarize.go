package replay

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/internal/counter"
)

func (s *simulator) buildReport(summary accesslog.Summary, top int) *Report {
	report := s.report
	report.Summary, report.Refused, report.Policies = summary, s.evaluator.refusedCount, []Policy{}
	report.From, report.To = time.UnixMicro(s.firstMicros).UTC(), time.UnixMicro(s.lastMicros).UTC()
	for _, p := range s.policies {
		report.Policies = append(report.Policies, p.buildReport(top, s.hostlessCount))
	}
	return &report
}

func (p *policy) buildReport(top, hostlessCount int) Policy {
	report := Policy{Name: p.Name, Shadow: p.Shadow, TierUnknown: len(p.Tiers) > 0 && p.Tier == nil, Limits: []Limit{}}
	for _, n := range p.needs {
		if n.Source == config.NeedsHost {
			n.unmetCount, hostlessCount = hostlessCount, 0 // any request without a host may have matched
		}
		if n.unmetCount > 0 || n.isNeverMet() {
			report.Gaps = append(report.Gaps, Gap{n.Field, n.Text, n.Line, n.getReason(), n.unmetCount})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.tiers)) {
		if stats := p.tiers[name]; stats.clients.count > 0 {
			limit := stats.buildReport(name, top)
			report.Requests += limit.Requests
			report.Refused += limit.Refused
			report.Limits = append(report.Limits, limit)
		}
	}
	report.Replayed = report.Requests > 0 || len(report.Gaps) == 0
	return report
}

func (n *need) getReason() string {
	if n.IsProxyOnly {
		return "the log does not show this header as a trusted proxy sent it"
	}
	return gapReasons[n.Source]
}

func (t *tierStats) buildReport(name string, top int) Limit {
	report := Limit{
		Tier: name, Limit: t.limit, Clients: t.clients.count, MostRefused: []Client{},
		Banned: t.bannedCount, Delayed: t.delayedCount, MaxDelaySeconds: t.maxDelay.Seconds(),
	}
	var refusedClients []*clientStats
	minLimits := make([]int64, 0, t.clients.count)
	for client := range t.clients.all {
		report.Requests += client.requestCount
		minLimits = append(minLimits, client.estimator.minLimit)
		if client.refusals != nil {
			report.Refused += client.refusals.count
			refusedClients = append(refusedClients, client)
		}
	}
	if t.scaler == nil {
		return report
	}

	slices.Sort(minLimits)
	getQuantile := func(perMille int) algorithms.Limit {
		return t.scaleLimit(minLimits[(len(minLimits)*perMille+999)/1000-1])
	}
	report.MinLimit99, report.MinLimit999, report.MinLimitAll = getQuantile(990), getQuantile(999), getQuantile(1000)

	slices.SortFunc(refusedClients, func(x, y *clientStats) int {
		return cmp.Or(cmp.Compare(y.refusals.count, x.refusals.count), cmp.Compare(x.refusals.key, y.refusals.key))
	})
	report.RefusedClients = len(refusedClients)
	for _, client := range refusedClients[:min(len(refusedClients), cmp.Or(top, len(refusedClients)))] {
		refusals := client.refusals
		report.MostRefused = append(report.MostRefused, Client{
			Key: refusals.key, Requests: client.requestCount, Refused: refusals.count, MinLimit: t.scaleLimit(client.estimator.minLimit),
			FirstRefused: time.UnixMicro(refusals.firstMicros).UTC(), Address: refusals.firstIP,
		})
	}
	return report
}

func (t *tierStats) scaleLimit(limit int64) algorithms.Limit {
	if limit > counter.MaxUnits {
		return algorithms.Unlimited()
	}
	return algorithms.Limit(t.scaler.scaleTo(limit))
}
