package redisstore

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/callctx"
	"github.com/ratelimit/ratelimit/internal/redisnode"
)

// maxAttempts bounds how often an item is sent after errors that prove that it has not run.
const maxAttempts = 6

// A sender sends one batch. Its memory is reused for later batches.
type sender struct {
	batch       *batch
	items       []*item // without a result
	calls       []*call
	callCount   int
	callsByPart map[string]*call
	keyIndexes  map[string]keyLocation
}

type keyLocation struct {
	call  *call
	index int
}

var senderPool = sync.Pool{New: func() any {
	return &sender{callsByPart: map[string]*call{}, keyIndexes: map[string]keyLocation{}}
}}

// An attempt describes how to send the remaining items of a batch.
type attempt struct {
	client     redis.UniversalClient
	grouping   keyGrouping
	withSource bool
	// redisMicros is the time for which calendar periods are computed: an estimate, then that of the last reply.
	redisMicros int64
}

// sendBatch gives every item of b a result, unless b expires. It returns whether Redis wrote
// anything, and the first error that counts against the node.
func sendBatch(b *batch) (hasWritten bool, failure error) {
	s := senderPool.Get().(*sender)
	s.batch, s.items = b, s.items[:0]
	for i := range b.items {
		s.items = append(s.items, &b.items[i])
	}
	hasWritten, failure = s.sendItems()
	if failure != nil {
		setFailure(s.items, failure, !b.isWritten())
	} else if !b.isDone() { // a client that abandoned a call may still hold it
		senderPool.Put(s)
	}
	return hasWritten, failure
}

func (s *sender) sendItems() (hasWritten bool, failure error) {
	defer recoverHookPanic(&failure)
	b, n := s.batch, s.batch.node
	current := attempt{client: n.getClient()}
	if current.grouping, failure = n.getGrouping(b); failure != nil {
		return false, n.describeError(failure)
	}

	if n == n.store.defaultNode && n.store.canRoute.Load() && !b.isProbe {
		// One pipeline for all nodes would wait for the slowest, and lose the others' replies if that is dead.
		b.needsRouting = true
		setFailure(s.items, errSlotsLoaded, true)
		return false, nil
	}

	current.redisMicros = n.estimateRedisTime()
	for attemptCount := 1; len(s.items) > 0 && !b.isDone(); {
		calls := s.splitItems(current.grouping)
		s.executeCalls(calls, current)

		s.items = s.items[:0]
		next, isRetry := current, false
		for _, c := range calls {
			reply, err := c.cmd.Result()
			if err == nil {
				var hasCharged bool
				hasCharged, err = c.decodeReply(reply, &s.items)
				hasWritten = hasWritten || hasCharged
			}
			switch key := *c.keys[0].name; {
			case err == nil:
				next.redisMicros = c.replyMicros
			case current.grouping != acrossSlots && n.isUnowned(b, key, err): // a redirect would tie this batch to a dead node
				setFailure(c.appendItems(nil), errNoOwner, true)
				n.store.reportUnroutable(errNoOwner, key)
			case attemptCount < maxAttempts && (isClosedInHandshake(b, err) || n.prepareRetry(current, &next, err)):
				s.items = c.appendItems(s.items)
				isRetry = isRetry || !errors.Is(err, redisnode.ErrClosedByPeer) // the whole pool may be closed
			default:
				err = n.describeError(err)
				setFailure(c.appendItems(nil), err, !b.isWritten() || provesNotExecuted(err))
				failure = cmp.Or(failure, err)
			}
		}
		if current = next; len(s.items) == len(b.items) {
			b.clearWritten()
		}
		if isRetry {
			attemptCount++
		}
	}
	if failure != nil {
		s.items = s.items[:0]
	}
	return hasWritten, failure
}

// isClosedInHandshake reports whether err came from a closed connection before any call of b was written.
// With MinIdleConns, go-redis dials connections before the store can guard them, and greets them on first use.
func isClosedInHandshake(b *batch, err error) bool { return errors.Is(err, io.EOF) && !b.isWritten() }

// describeError replaces the error of a socket deadline with one that names the timeout.
func (n *node) describeError(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return n.newTimeoutError(true)
	}
	return err
}

func setFailure(items []*item, err error, notExecuted bool) {
	for _, it := range items {
		it.result = newFailure(err, notExecuted)
	}
}

// splitItems distributes the remaining items over script calls.
func (s *sender) splitItems(grouping keyGrouping) []*call {
	clear(s.callsByPart)
	clear(s.keyIndexes)
	s.callCount = 0
	var c *call
	var previousPart, previousKey string
	var location keyLocation // of previousKey
	for _, it := range s.items {
		part, marker := grouping.getPart(it.key), ""
		if it.deduplicationKey != "" {
			part, marker = s.batch.node.getMarker(it, grouping)
		}
		if c == nil || part != previousPart {
			c, previousPart = s.callsByPart[part], part
		}
		if c == nil || !c.hasCapacityFor(it) {
			c = s.addCall()
			c.marker, s.callsByPart[part] = marker, c
		}
		if it.key != previousKey {
			location, previousKey = s.keyIndexes[it.key], it.key
		}
		if location.call != c {
			location = keyLocation{c, len(c.keys)}
			s.keyIndexes[it.key] = location
		}
		c.add(it, location.index)
	}
	return s.calls[:s.callCount]
}

func (s *sender) addCall() *call {
	if s.callCount == len(s.calls) {
		s.calls = append(s.calls, new(call))
	}
	c := s.calls[s.callCount]
	c.reset(s.batch)
	s.callCount++
	return c
}

// executeCalls sends even a single call in a pipeline, since pipelines have their own connection pool.
func (s *sender) executeCalls(calls []*call, a attempt) {
	b, n := s.batch, s.batch.node
	pipeline := a.client.Pipeline()
	for _, c := range calls {
		c.encode(a.redisMicros)
		_, isLoaded := n.loadedScripts.Load(c.script)
		if !isLoaded { // saves the round trip of a NOSCRIPT reply
			defer n.loadedScripts.Store(c.script, struct{}{})
		}
		c.buildCommand(a.withSource || !isLoaded, a.grouping == acrossSlots)
		_ = pipeline.Process(b, redisnode.SingleAttempt(c.cmd)) // only queues
	}
	_, err := pipeline.Exec(callctx.Decorate(b))
	if err == nil || slices.ContainsFunc(calls, func(c *call) bool { return c.cmd.Err() != nil }) {
		return
	}
	for _, c := range calls { // a hook has ended the pipeline
		if c.cmd.Val() == "" {
			c.cmd.SetErr(err)
		}
	}
}

// prepareRetry changes next so that it avoids err, if err is avoidable and proves that the script has not run.
func (n *node) prepareRetry(current attempt, next *attempt, err error) bool {
	switch {
	case errors.Is(err, redisnode.ErrClosedByPeer):
	case redis.HasErrorPrefix(err, "NOSCRIPT"):
		next.withSource = true
	case redis.HasErrorPrefix(err, "CROSSSLOT") && current.grouping < byTag:
		n.grouping.Store(uint32(byTag))
		next.grouping = max(next.grouping, byTag)
	case current.grouping == acrossSlots && (redis.HasErrorPrefix(err, "NONLOCAL") || redisnode.IsRedirect(err) || redis.IsClusterDownError(err)):
		next.grouping = max(next.grouping, byTag)
	case redis.IsTryAgainError(err):
		next.grouping = byKey
	case redisnode.IsRedirect(err) && n.origin != n.store.client:
		next.client, next.grouping = n.store.client, max(next.grouping, byTag) // it follows redirects
	default:
		return false
	}
	return true
}

var (
	// Redis rejects a script's first write or none. Before 7.0 the code is in the middle of the text.
	writeRejections = []string{"OOM ", "READONLY ", "MISCONF ", "NOREPLICAS "}
	callRejections  = []string{
		"LOADING ", "BUSY ", "MASTERDOWN ", "NOAUTH ", "WRONGPASS ", "NOPERM ", "NOSCRIPT ", "ERR unknown command",
		"ERR max number of clients", "CLUSTERDOWN ", "CROSSSLOT ", "TRYAGAIN ", "MOVED ", "ASK ",
	}
)

// provesNotExecuted reports whether err proves that a call changed nothing. An unknown error does not:
// a script that fails halfway keeps its writes, and a proxy may report a reply that it lost as an error.
func provesNotExecuted(err error) bool {
	reply, isReply := errors.AsType[redis.Error](err)
	if !isReply {
		return false
	}
	text := reply.Error()
	return slices.ContainsFunc(writeRejections, func(code string) bool { return strings.Contains(text, code) }) ||
		slices.ContainsFunc(callRejections, func(code string) bool { return strings.HasPrefix(text, code) }) &&
			!strings.Contains(text, "user_script")
}
