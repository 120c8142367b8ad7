package redisstore

import (
	"errors"
	"slices"

	"github.com/ratelimit/ratelimit/internal/counter"
	"github.com/ratelimit/ratelimit/internal/store"
)

var errBadReply = errors.New("the script's reply does not match its call")

// A replyReader consumes a binary reply. Reading past its end returns zeros and sets isInvalid.
type replyReader struct {
	data      string
	isInvalid bool
}

func (r *replyReader) readBytes(size int) (bytes string) {
	if size > len(r.data) {
		r.isInvalid = true
		return ""
	}
	bytes, r.data = r.data[:size], r.data[size:]
	return bytes
}

func (r *replyReader) readUint(size int) (number int64) {
	for _, b := range []byte(r.readBytes(size)) {
		number = number<<8 | int64(b)
	}
	return number
}

// readState decodes a record of size bytes, as lua/record.lua stores it, and advances it to nowMicros.
func (r *replyReader) readState(size byte, spec counter.Spec, nowMicros int64) counter.State {
	var state counter.State
	switch size {
	case 0:
	case 12:
		state = counter.State{TimeMicros: r.readUint(7), Units: r.readUint(2), Aux1: r.readUint(3)}
	case 21, 28:
		state = counter.State{TimeMicros: r.readUint(7), Units: r.readUint(7), Aux1: r.readUint(7), Aux2: r.readUint(int(size) - 21)}
	default:
		r.isInvalid = true
	}
	return spec.Advance(spec.WithAdmissionTime(state, 1, counter.DecodeLogState(state).OldestMicros), nowMicros)
}

// decodeReply sets the result of each item that the script has run, and appends the others to remaining.
// It reports whether the script charged anything.
func (c *call) decodeReply(reply string, remaining *[]*item) (hasWritten bool, err error) {
	r := replyReader{data: reply}
	nowMicros, doneCount := r.readUint(7), int(r.readUint(2))
	sizes := r.readBytes(int(r.readUint(2)))
	adjustmentCount := min(doneCount, len(c.adjustments))
	opCount := doneCount - adjustmentCount
	if r.isInvalid || opCount > len(c.ops) || len(sizes) < adjustmentCount || len(sizes) > len(c.adjustments)+len(c.keys) {
		return false, errBadReply
	}

	n := c.batch.node
	template := store.Result{Allowed: true, Source: store.FromRedis, NowMicros: nowMicros}
	template.Sequence = n.store.sequence.Add(uint64(doneCount)) - uint64(doneCount)
	for i, it := range c.adjustments[:adjustmentCount] {
		template.Sequence++
		it.result = template
		it.result.State = r.readState(sizes[i], it.spec, nowMicros)
	}
	keySizes := sizes[adjustmentCount:]
	if len(keySizes) > len(c.keys) || slices.ContainsFunc(c.ops[:opCount], func(op callItem) bool { return op.keyIndex >= len(keySizes) }) {
		return false, errBadReply
	}
	for i, size := range []byte(keySizes) {
		if key := &c.keys[i]; key.scheme != 0 {
			key.state = r.readState(size, c.schemes[key.scheme-1], nowMicros)
		}
	}
	for _, it := range c.adjustments[:adjustmentCount] {
		if addedUnits := r.readUint(6); addedUnits > 0 {
			it.setCharged(it.result.State, addedUnits)
			hasWritten = true
		}
	}
	hasWritten = c.replayOps(c.ops[:opCount], template, &r) || hasWritten
	if r.isInvalid || r.data != "" {
		return false, errBadReply
	}

	c.replyMicros = nowMicros
	n.recordReply(c.timing, nowMicros)
	if doneCount < len(c.adjustments)+len(c.ops) {
		*remaining = append(*remaining, c.appendItems(nil)[doneCount:]...)
	}
	return hasWritten, nil
}

// replayOps takes from refusals which ops the script refused, and computes the state after each op
// with the same arithmetic in Go. It reports whether any group was charged.
func (c *call) replayOps(ops []callItem, template store.Result, refusals *replyReader) (hasCharged bool) {
	nowMicros, groupStart, isGroupAllowed := template.NowMicros, 0, true
	for i, op := range ops {
		key, result := &c.keys[op.keyIndex], &op.result
		template.Sequence++
		*result = template
		if c.countsViolation(i) && !ops[i-1].result.Allowed && counter.BanEndMicros(key.state, nowMicros) == 0 {
			key.state, result.ViolationCounted = op.spec.Adjust(key.state, nowMicros, 1, counter.State{}), true
		}
		if result.State, _ = op.spec.ApplyLimit(key.state, nowMicros); !op.isDryRun {
			key.state = result.State
		}

		if refusals.data != "" && int(refusals.data[0]) == i+1 {
			_, excess, admittedMicros, isExact := refusals.readUint(1), refusals.readUint(7), refusals.readUint(7), refusals.readUint(1) == 1
			result.State, result.Allowed, isGroupAllowed = op.spec.WithAdmissionTime(result.State, excess, admittedMicros), false, false
			if !isExact {
				op.unresolvedExcess = excess
			}
		}

		if !c.endsGroup(i) {
			continue
		}
		for _, member := range ops[groupStart : i+1] {
			if isGroupAllowed && !member.isDryRun && member.action == actionAdmit {
				key := &c.keys[member.keyIndex]
				key.state, hasCharged = member.spec.Charge(key.state, nowMicros, member.units), true
				member.setCharged(key.state, member.units)
			}
		}
		groupStart, isGroupAllowed = i+1, true
	}
	return hasCharged
}

func (it *item) setCharged(state counter.State, units int64) {
	receipt := it.spec.Receipt(state, units)
	if it.leaseID != 0 {
		receipt = counter.LogEntry{TimeMicros: receipt.TimeMicros, Units: units, LeaseID: it.leaseID}.ToReceipt()
	}
	it.result.State, it.result.Charged, it.result.Receipt = state, true, store.Receipt{State: receipt}
}
