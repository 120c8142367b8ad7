package admin

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
)

// A region is a ratelimit.RegionStatus, of one instance or of the fleet.
type region struct {
	Name    string  `json:"name"`
	Lag     float64 `json:"lag"` // seconds
	Backlog int64   `json:"backlog"`
	Dropped int64   `json:"dropped"`
	Error   string  `json:"error,omitempty"`
}

func readRegions(l *ratelimit.Limiter) []region {
	return mapSlice(l.RegionStatuses(), func(s ratelimit.RegionStatus) region {
		return region{s.Name, s.Lag.Seconds(), s.Backlog, s.Dropped, formatError(s.Err)}
	})
}

// mergeRegions adds one instance's regions to totals, which is ordered by name.
func mergeRegions(totals, additions []region) []region {
	for _, r := range additions {
		i, found := slices.BinarySearchFunc(totals, r.Name, func(total region, name string) int { return strings.Compare(total.Name, name) })
		if !found {
			totals = slices.Insert(totals, i, region{})
		}
		total := totals[i]
		totals[i] = region{r.Name, max(total.Lag, r.Lag), total.Backlog + r.Backlog, total.Dropped + r.Dropped, cmp.Or(total.Error, r.Error)}
	}
	return totals
}
