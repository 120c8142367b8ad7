package algorithms

import (
	"cmp"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/counter"
)

// SlidingLog admits n units in any interval of length per. It stores one entry for each request.
func SlidingLog(n int, per time.Duration) Limit { return slidingLog.newLimit(n, per) }

var slidingLog = registerAlgorithm(&slidingLogAlgorithm{}, counter.Kind{
	Name: "sliding-log", KeyLetter: "l", Script: "sliding_log", KeepsLog: true,
})

// slidingLogAlgorithm operates on a [counter.LogState]: a complete log, or its summary from Redis.
type slidingLogAlgorithm struct{}

func summarizeLog(log *counter.Log) counter.State {
	s := counter.LogState{Log: log}
	if count := len(log.Entries); count > 0 {
		s.NewestMicros, s.Used = log.Entries[count-1].TimeMicros, log.Used
		s.OldestMicros, s.OldestUnits = log.Entries[0].TimeMicros, 1
	}
	return s.Encode()
}

func (*slidingLogAlgorithm) Advance(spec counter.Spec, state counter.State, nowMicros int64) counter.State {
	s, cutoffMicros := counter.DecodeLogState(state), nowMicros-spec.WindowMicros()
	if log := s.Log; log != nil {
		if s.Used > 0 && s.Used == log.Used && s.OldestMicros > cutoffMicros { // saves a cache miss on the entries
			return state
		}
		for len(log.Entries) > 0 && log.Entries[0].TimeMicros <= cutoffMicros {
			log.Used -= log.Entries[0].Units
			log.Entries = log.Entries[1:]
		}
		if len(log.Entries) == 0 {
			log.Entries = nil
		}
		return summarizeLog(log)
	}
	switch {
	case s.NewestMicros <= cutoffMicros:
		return counter.State{}
	case s.OldestMicros <= cutoffMicros:
		s.Used, s.OldestMicros, s.OldestUnits = s.Used-s.OldestUnits, s.NewestMicros, 1
	}
	return s.Encode()
}

func (*slidingLogAlgorithm) Used(_ counter.Spec, state counter.State, _ int64) int64 {
	return counter.DecodeLogState(state).Used
}

func (*slidingLogAlgorithm) TimeAtUsage(spec counter.Spec, state counter.State, usage int64) int64 {
	s, window := counter.DecodeLogState(state), spec.WindowMicros()
	excess := s.Used - usage
	switch log := s.Log; {
	case excess <= s.OldestUnits:
		return s.OldestMicros + window
	case log == nil || usage == 0:
	case log.Used == int64(len(log.Entries)): // every cost is 1
		return log.Entries[excess-1].TimeMicros + window
	default:
		for _, entry := range log.Entries {
			if excess -= entry.Units; excess <= 0 {
				return entry.TimeMicros + window
			}
		}
	}
	return s.NewestMicros + window
}

func (*slidingLogAlgorithm) Charge(spec counter.Spec, state counter.State, nowMicros, units int64) counter.State {
	s := counter.DecodeLogState(state)
	entryMicros := max(nowMicros, s.NewestMicros) // keeps the log sorted when the clock steps back
	if log := s.Log; log != nil {
		log.Entries = append(log.Entries, counter.LogEntry{TimeMicros: entryMicros, Units: units, LeaseID: spec.NewLeaseID()})
		log.Used += units
	}
	if s.Used == 0 {
		s.OldestMicros, s.OldestUnits = entryMicros, 1
	}
	s.NewestMicros, s.Used = entryMicros, s.Used+units
	return s.Encode()
}

// Adjust takes a receipt that is a [counter.LogEntry].
func (a *slidingLogAlgorithm) Adjust(spec counter.Spec, state counter.State, nowMicros, units int64, receipt counter.State) counter.State {
	charge := counter.DecodeLogReceipt(receipt)
	charge.TimeMicros = cmp.Or(charge.TimeMicros, nowMicros)
	expired := charge.TimeMicros <= nowMicros-spec.WindowMicros()
	switch {
	case expired && (units > 0 || charge.LeaseID == 0): // a lease may have been renewed since
		return state
	case units > 0:
		return a.Charge(spec, state, min(charge.TimeMicros, nowMicros), units)
	}
	log := spec.Expand(state).Log
	if receipt == (counter.State{}) {
		refundNewest(log, -units)
	} else if i := findLogEntry(log, charge, -units); i >= 0 {
		log.Used += units
		if log.Entries[i].Units += units; log.Entries[i].Units == 0 {
			log.Entries = slices.Delete(log.Entries, i, i+1)
		}
	}
	return summarizeLog(log)
}

func refundNewest(log *counter.Log, units int64) {
	for units > 0 && len(log.Entries) > 0 {
		newest := &log.Entries[len(log.Entries)-1]
		refunded := min(units, newest.Units)
		newest.Units, log.Used, units = newest.Units-refunded, log.Used-refunded, units-refunded
		if newest.Units == 0 {
			log.Entries = log.Entries[:len(log.Entries)-1]
		}
	}
}

// findLogEntry returns the index of the entry that holds charge and at least minUnits, or -1.
func findLogEntry(log *counter.Log, charge counter.LogEntry, minUnits int64) int {
	start, _ := slices.BinarySearchFunc(log.Entries, charge.TimeMicros, func(entry counter.LogEntry, micros int64) int {
		return cmp.Compare(entry.TimeMicros, micros)
	})
	for i := start; i < len(log.Entries); i++ {
		entry := log.Entries[i]
		isMerged := entry.TimeMicros <= log.MergedUntilMicros && entry.LeaseID == 0
		if entry.TimeMicros > charge.TimeMicros && !isMerged && charge.LeaseID == 0 {
			break
		}
		if entry.Units >= minUnits && (isMerged || entry.Units == charge.Units && entry.LeaseID == charge.LeaseID) {
			return i
		}
	}
	return -1
}
