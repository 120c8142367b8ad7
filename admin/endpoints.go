package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/keyinfo"
	"github.com/ratelimit/ratelimit/internal/manage"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	// searchTimeout leaves time within callTimeout to inspect the counters that a scan has found.
	searchTimeout    = 8 * time.Second
	progressInterval = 250 * time.Millisecond
)

var errPageSize = &manage.FieldError{Field: "size", Err: fmt.Errorf("it must be a number from 1 to %d", maxPageSize)}

func (h *Handler) newManager() *manage.Manager {
	policies := h.options.Policies()
	if policies == nil { // to the manager, nil means unknown
		policies = []ratelimit.Policy{}
	}
	return &manage.Manager{Limiter: h.limiter, Policies: policies, HasRuleCache: true, SearchTimeout: searchTimeout}
}

type policyList struct {
	Items []policy `json:"items"`
}

type policy struct {
	Name      string                      `json:"name"`
	Limit     algorithms.Limit            `json:"limit"`
	Tiers     map[string]algorithms.Limit `json:"tiers,omitempty"`
	OnFailure string                      `json:"onFailure"`
	Shadow    bool                        `json:"shadow,omitzero"`
	CountsBy  string                      `json:"countsBy"`
	// HasLimitFunc is set if a request may have a limit other than Limit and Tiers.
	HasLimitFunc bool `json:"limitFunc,omitzero"`
}

var failureModeNames = map[ratelimit.FailureMode]string{
	ratelimit.FailLocal: "local", ratelimit.FailOpen: "open", ratelimit.FailClosed: "closed",
}

func (h *Handler) listPolicies(request) (policyList, error) {
	return policyList{mapSlice(h.options.Policies(), func(p ratelimit.Policy) policy {
		return policy{p.Name, p.Limit, p.Tiers, failureModeNames[p.OnFailure], p.Shadow, keyinfo.Describe(p.Key), p.LimitFunc != nil}
	})}, nil
}

type ruleList struct {
	manage.RulePage
	// Total is the number of rules that match the filter, on all pages.
	Total int `json:"total"`
	// Stale is set if Redis is unavailable, and the list is this instance's last known state.
	Stale bool `json:"stale,omitzero"`
}

func newListHandler(kind manage.RuleKind) func(*Handler, request) error {
	return replyWith(func(h *Handler, r request) (list ruleList, err error) {
		query := r.URL.Query()
		page := ratelimit.Page{After: query.Get("after"), Filter: query.Get("filter")}
		if query.Has("size") {
			if page.Size, _ = strconv.Atoi(query.Get("size")); page.Size < 1 || page.Size > maxPageSize {
				return list, errPageSize
			}
		}
		if list.RulePage, err = h.newManager().ListRules(r.Context(), kind, page); err != nil && !errors.Is(err, ratelimit.ErrUnavailable) {
			return list, err
		}
		banCount, overrideCount, countErr := h.limiter.CountRules(r.Context(), page.Filter)
		if list.Total, list.Stale = overrideCount, err != nil || countErr != nil; kind == manage.BanRule {
			list.Total = banCount
		}
		return list, nil
	})
}

func (h *Handler) lookUpClient(r request) (manage.Lookup, error) {
	body, err := decodeBody[manage.LookupRequest](r)
	if err != nil {
		return manage.Lookup{}, err
	}
	return h.newManager().Lookup(r.Context(), body)
}

func newChangeHandler[Body any](apply func(*manage.Manager, context.Context, Body) (manage.Change, error)) func(*Handler, request) error {
	return replyWith(func(h *Handler, r request) (manage.Change, error) {
		body, err := decodeBody[Body](r)
		if err != nil {
			return manage.Change{}, err
		}
		change, err := apply(h.newManager(), r.Context(), body)
		if !change.DryRun && (err == nil || manage.IsUnconfirmed(err)) {
			h.logChange(r, change, err)
		}
		return change, err
	})
}

// logChange logs c as a warning if err is set, which means that it may have been applied.
func (h *Handler) logChange(r request, c manage.Change, err error) {
	logger := h.options.Logger.With("action", string(c.Action), "who", r.who, "from", r.RemoteAddr, "key", c.Key.String())
	addField := func(name string, isSet bool, value string) {
		if isSet {
			logger = logger.With(name, value)
		}
	}
	addField("policy", c.Policy != "", c.Policy)
	addField("limit", c.Limit != algorithms.Limit{}, c.Limit.String())
	addField("tier", c.Tier != "", c.Tier)
	addField("until", !c.Until.IsZero(), c.Until.Format(time.RFC3339))
	addField("note", c.Note != "", c.Note)
	if c.ResetCount != nil {
		logger = logger.With("counters", *c.ResetCount)
	}
	for _, rule := range c.Removed {
		logger = logger.With("removed", rule.String())
	}
	if err != nil {
		logger.WarnContext(r.Context(), "ratelimit: an operator's change was not confirmed", "error", err)
	} else {
		logger.InfoContext(r.Context(), "ratelimit: an operator made a change")
	}
}

// A usageEvent is one line of a streamed usage reply. The last has Report or Error.
type usageEvent struct {
	ScannedCount int                 `json:"scanned"`
	Report       *manage.UsageReport `json:"report,omitzero"`
	Error        *errorReply         `json:"error,omitzero"`
}

// serveUsage streams progress before the report if the client accepts newline-delimited JSON.
func (h *Handler) serveUsage(r request) error {
	body, err := decodeBody[manage.UsageRequest](r)
	if err != nil {
		return err
	}
	if body.Size = cmp.Or(body.Size, defaultPageSize); body.Size < 1 || body.Size > maxPageSize {
		return errPageSize
	}
	controller := http.NewResponseController(r.response)
	_ = controller.SetWriteDeadline(time.Now().Add(scanTimeout)) // if unsupported, the server's timeout applies
	manager := h.newManager()
	getReport := func(*Handler, request) (manage.UsageReport, error) { return manager.Usage(r.Context(), body) }
	const ndjson = "application/x-ndjson"
	if !strings.Contains(r.Header.Get("Accept"), ndjson) {
		return replyWith(getReport)(h, r)
	}

	r.response.Header().Set("Content-Type", ndjson)
	var lastWrite time.Time
	manager.OnProgress = func(scannedCount int) {
		if time.Since(lastWrite) >= progressInterval {
			lastWrite = time.Now()
			writeJSONLine(r.response, usageEvent{ScannedCount: scannedCount})
			_ = controller.Flush() // if unsupported, the lines arrive together
		}
	}
	if report, err := getReport(h, r); err != nil {
		writeJSONLine(r.response, usageEvent{Error: new(newErrorReply(err))})
	} else {
		writeJSONLine(r.response, usageEvent{ScannedCount: report.ScannedCount, Report: &report})
	}
	return nil
}
