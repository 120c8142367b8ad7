package admin

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/redisnode"
)

type status struct {
	// Instance and InstanceID identify the instance that answered.
	Instance   string `json:"instance"`
	InstanceID string `json:"instanceId"`
	Who        string `json:"who"`
	// Scope is "fleet", or the ID of the one instance that Traffic describes.
	Scope   string  `json:"scope"`
	Traffic traffic `json:"traffic"`
	// Instances is empty without Redis. FleetError then says why, unless the limiter counts in memory.
	Instances  []instance  `json:"instances"`
	FleetError string      `json:"fleetError,omitempty"`
	Redis      []node      `json:"redis"` // empty for a limiter in memory
	Regions    []region    `json:"regions,omitempty"`
	File       *fileStatus `json:"file,omitempty"`
}

type node struct {
	Name        string            `json:"name"`
	Error       string            `json:"error,omitempty"`
	BreakerOpen bool              `json:"breakerOpen"`
	RoundTrip   float64           `json:"roundTrip,omitzero"`
	Memory      *redisnode.Memory `json:"memory,omitempty"`
}

type fileStatus struct {
	Path     string    `json:"path"`
	Loaded   time.Time `json:"loaded"`
	Reloads  int       `json:"reloads"`
	Failures int       `json:"failures"`
	Error    string    `json:"error,omitempty"`
}

func (h *Handler) getStatus(r request) (status, error) {
	query := r.URL.Query()
	spanName := cmp.Or(query.Get("span"), timeSpans[0].name)
	spanIndex := slices.IndexFunc(timeSpans[:], func(span timeSpan) bool { return span.name == spanName })
	if spanIndex < 0 {
		return status{}, errors.New("span: it must be 2m, 15m or 2h")
	}
	s := status{Instance: h.options.InstanceName, InstanceID: h.instanceID, Who: r.who}
	if h.options.Reloads != nil {
		file := h.options.Reloads()
		s.File = &fileStatus{file.Path, file.Loaded, file.Reloads, file.Failures, formatError(file.Err)}
	}
	var nodeReader sync.WaitGroup // in an outage, both reads wait for a timeout
	nodeReader.Go(func() { s.Redis = h.readNodes() })
	h.addTraffic(&s, spanIndex, query.Get("instance"))
	nodeReader.Wait()
	return s, nil
}

// addTraffic selects the instance with instanceID, which may be "self", or else the fleet.
// Without Redis it selects this instance.
func (h *Handler) addTraffic(s *status, spanIndex int, instanceID string) {
	var snapshot *fleetSnapshot
	if h.fleet != nil {
		var err error
		if snapshot, err = h.fleet.getSnapshot(spanIndex); err != nil {
			s.FleetError = err.Error()
		} else {
			s.Instances, s.Regions = snapshot.instances, snapshot.regions
		}
	}
	if s.Regions == nil {
		s.Regions = readRegions(h.limiter)
	}
	switch i := slices.IndexFunc(s.Instances, func(row instance) bool { return row.ID == instanceID }); {
	case snapshot == nil || instanceID == "self":
		s.Scope, s.Traffic = h.instanceID, h.recorder.getTraffic(spanIndex, displayedSize)
	case i >= 0:
		s.Scope, s.Traffic = instanceID, *s.Instances[i].traffic
	default:
		s.Scope, s.Traffic = "fleet", snapshot.traffic
	}
}

func (h *Handler) readNodes() (nodes []node) {
	statuses, openBreakers := h.nodeReader.Read(), h.recorder.counters.GetBreakers()
	for _, s := range statuses {
		nodes = append(nodes, node{s.Name, formatError(s.Err), openBreakers[s.Name], s.RoundTrip.Seconds(), s.Memory})
		delete(openBreakers, s.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(openBreakers)) {
		if openBreakers[name] { // the node has left the topology, and the limiter still routes to it
			nodes = append(nodes, node{Name: name, BreakerOpen: true})
		}
	}
	return nodes
}

func formatError(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
