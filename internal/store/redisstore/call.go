package redisstore

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/counter"
)

const (
	// maxCallItems keeps a script call well under 2 ms. With the rest of a group, a call has 255 items at most.
	maxCallItems = 128
	// logBudgetMicros is how long one call may work on long sliding logs.
	logBudgetMicros = 800
	// recentTermsCount bounds the search for equal terms, so that many distinct limits take linear time.
	recentTermsCount = 8
)

// A call is one run of a script. lua/prelude.lua and the admit files describe its plan and reply.
type call struct {
	batch       *batch
	keys        []callKey
	adjustments []callItem
	ops         []callItem
	marker      string // the key that deduplicates the adjustments, or ""

	schemes []counter.Spec // with a limit of 0
	terms   []terms
	script  *script
	plan    []byte
	args    []any
	cmd     *redis.StringCmd
	timing  callTiming

	replyMicros int64 // on Redis's clock
}

type callKey struct {
	name   *string
	scheme int // from 1; 0 if no op uses the key
	// opCount ops use the key, of which firstOp is the first.
	opCount int
	firstOp *item
	state   counter.State
}

type callItem struct {
	*item
	keyIndex, termsIndex int
}

func (c *call) reset(b *batch) {
	*c = call{
		batch: b, keys: c.keys[:0], adjustments: c.adjustments[:0], ops: c.ops[:0],
		schemes: c.schemes[:0], terms: c.terms[:0], plan: c.plan[:0], args: c.args[:0],
	}
}

// hasCapacityFor reports whether it may join the call. A group is never split.
func (c *call) hasCapacityFor(it *item) bool {
	return len(c.adjustments)+len(c.ops) < maxCallItems ||
		it.action >= actionAdmit && len(c.ops) > 0 && c.ops[len(c.ops)-1].group == it.group
}

// add includes an item whose key has keyIndex in this call, which is len(c.keys) for a new key.
func (c *call) add(it *item, keyIndex int) {
	if keyIndex == len(c.keys) {
		c.keys = append(c.keys, callKey{name: &it.key})
	}
	if it.action >= actionAdmit {
		key := &c.keys[keyIndex]
		key.opCount, key.firstOp = key.opCount+1, cmp.Or(key.firstOp, it)
		c.ops = append(c.ops, callItem{item: it, keyIndex: keyIndex})
	} else {
		c.adjustments = append(c.adjustments, callItem{item: it, keyIndex: keyIndex})
	}
}

// appendItems appends the call's items in the order in which the script runs them.
func (c *call) appendItems(items []*item) []*item {
	for _, list := range [...][]callItem{c.adjustments, c.ops} {
		for _, it := range list {
			items = append(items, it.item)
		}
	}
	return items
}

func (c *call) endsGroup(opIndex int) bool {
	return opIndex+1 == len(c.ops) || c.ops[opIndex+1].group != c.ops[opIndex].group
}

// countsViolation reports whether the op is a ban check that counts the refusal of the op before it.
func (c *call) countsViolation(opIndex int) bool {
	return c.ops[opIndex].countsViolation && opIndex > 0 && c.ops[opIndex-1].index == c.ops[opIndex].index-1
}

// selectDriver returns the lightest driver that can run the call.
func (c *call) selectDriver() driver {
	if len(c.adjustments) > 0 {
		return admitGroups
	}
	for i, op := range c.ops {
		if op.isDryRun || op.action != actionAdmit || op.units <= 0 || !c.endsGroup(i) {
			return admitGroups
		}
		if first := c.keys[op.keyIndex].firstOp; first != op.item && (op.units != 1 || op.leaseID != 0 || op.terms != first.terms) {
			return admitGroups
		}
	}
	if len(c.ops) == 1 {
		return admitOne
	}
	return admitIndependent
}

// findScheme returns the index, from 1, of the scheme of spec, and adds it if it is new.
func (c *call) findScheme(spec counter.Spec) int {
	scheme := spec.WithLimit(0, 0)
	i := slices.Index(c.schemes, scheme)
	if i < 0 {
		i, c.schemes = len(c.schemes), append(c.schemes, scheme)
	}
	return i + 1
}

// appendUint appends the low size bytes of number, big-endian.
func appendUint(plan []byte, size int, number int64) []byte {
	return binary.BigEndian.AppendUint64(plan, uint64(number)<<(64-8*size))[:len(plan)+size]
}

func appendBool(plan []byte, value bool) []byte {
	if value {
		return append(plan, 1)
	}
	return append(plan, 0)
}

func appendTerms(plan []byte, t *terms) []byte {
	for _, number := range [...]int64{t.spec.Limit(), t.units, t.maxUsed, t.leaseID} {
		plan = appendUint(plan, 6, number)
	}
	return plan
}

// encode selects the script, and writes the plan for a call at about redisMicros.
func (c *call) encode(redisMicros int64) {
	for _, it := range c.adjustments {
		c.findScheme(it.spec)
	}
	for i := range c.keys {
		if key := &c.keys[i]; key.firstOp != nil {
			key.scheme = c.findScheme(key.firstOp.spec)
		}
	}
	id := scriptID{driver: c.selectDriver()}
	id.hasSchemeList = id.driver == admitGroups || len(c.schemes) > 1
	for _, scheme := range c.schemes {
		id.algorithms |= 1 << fileIndexes[scheme.Kind().Script]
	}
	c.script = getScript(id)

	c.plan = append(appendUint(appendUint(c.plan, 7, 0), 4, 0), byte(len(c.schemes))) // MarshalBinary sets the zeros
	for _, scheme := range c.schemes {
		precedingAlgorithms := id.algorithms & (1<<fileIndexes[scheme.Kind().Script] - 1)
		parameter1, parameter2 := scheme.ScriptParameters(redisMicros)
		c.plan = append(c.plan, byte(bits.OnesCount64(precedingAlgorithms)+1))
		c.plan = appendUint(appendUint(appendUint(c.plan, 7, scheme.WindowMicros()), 7, parameter1), 7, parameter2)
	}
	if id.driver != admitGroups {
		c.encodeIndependent()
	} else {
		c.encodeGroups()
	}
}

func (c *call) encodeIndependent() {
	if len(c.ops) > len(c.keys) { // only the order within a key affects the results
		slices.SortStableFunc(c.ops, func(x, y callItem) int { return x.keyIndex - y.keyIndex })
	}
	for start, end := 0, 0; start < len(c.keys); start = end {
		first := &c.keys[start]
		for end++; end < len(c.keys) && c.keys[end].opCount == first.opCount && c.keys[end].firstOp.terms == first.firstOp.terms; {
			end++
		}
		c.plan = appendTerms(append(c.plan, byte(end-start), byte(first.opCount), byte(first.scheme)), &first.firstOp.terms)
	}
}

func (c *call) encodeGroups() {
	for i := range c.ops {
		t, first := c.ops[i].terms, max(len(c.terms)-recentTermsCount, 0)
		t.countsViolation = c.countsViolation(i)
		if found := slices.Index(c.terms[first:], t); found >= 0 {
			c.ops[i].termsIndex = first + found
		} else {
			c.ops[i].termsIndex, c.terms = len(c.terms), append(c.terms, t)
		}
	}

	var markerTTLMillis int64
	if c.marker != "" {
		markerTTLMillis, c.keys = DeduplicationTTL.Milliseconds(), append(c.keys, callKey{name: &c.marker})
	}
	plan := append(appendUint(c.plan, 4, markerTTLMillis), byte(len(c.adjustments)), byte(len(c.terms)), byte(len(c.ops)))
	for _, it := range c.adjustments {
		plan = appendTerms(append(plan, byte(it.keyIndex+1), byte(c.findScheme(it.spec)), byte(it.action)), &it.terms)
		for _, number := range [...]int64{it.receipt.TimeMicros, it.receipt.Units, it.receipt.Aux1, it.receipt.Aux2} {
			plan = appendUint(plan, 7, number)
		}
	}
	for i := range c.terms {
		plan = appendTerms(appendBool(appendBool(plan, c.terms[i].isDryRun), c.terms[i].countsViolation), &c.terms[i])
	}
	for _, key := range c.keys {
		plan = append(plan, byte(key.scheme))
	}
	for i, op := range c.ops {
		plan = appendBool(append(plan, byte(op.keyIndex+1), byte(op.termsIndex+1)), c.endsGroup(i))
	}
	c.plan = plan
}

// buildCommand creates c.cmd. With spansSlots, only the first key is declared.
func (c *call) buildCommand(withSource, spansSlots bool) {
	if withSource {
		c.args = append(c.args, "eval", c.script.source)
	} else {
		c.args = append(c.args, "evalsha", c.script.hash)
	}
	if spansSlots && len(c.keys) > 1 {
		c.args = append(c.args, 1, c.keys[0].name)
	} else {
		c.args = append(c.args, len(c.keys))
	}
	for i := range c.keys {
		c.args = append(c.args, c.keys[i].name)
	}
	c.args = append(c.args, c)
	c.cmd = redis.NewStringCmd(c.batch, c.args...)
}

// MarshalBinary is called by go-redis as it writes the plan to a connection, which is when the
// deadline is known and Redis may receive the call. If the batch has expired, the plan is empty:
// an error would discard a connection that may have been slow to open.
func (c *call) MarshalBinary() ([]byte, error) {
	if !c.batch.setState(written) {
		return nil, nil
	}
	c.timing = c.batch.node.startCall(c.batch)
	budgetMicros := int64(math.MaxUint32)
	if c.timing.canSplit && c.marker == "" {
		budgetMicros = logBudgetMicros
	}
	var header [16]byte
	copy(c.plan, appendUint(appendUint(header[:0], 7, c.timing.deadlineMicros), 4, budgetMicros))
	return c.plan, nil
}

// String keeps hooks that print a command's arguments from reading the batch.
func (c *call) String() string { return "(plan)" }
