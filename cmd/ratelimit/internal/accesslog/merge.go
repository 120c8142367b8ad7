package accesslog

import (
	"cmp"
	"container/heap"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	// defaultReorderWindow is the number of records buffered so that earlier ones, logged later, can be sorted in.
	defaultReorderWindow = 200_000
	// maxConsecutiveLate distinguishes single late lines, such as long downloads, from a log that restarts.
	maxConsecutiveLate = 5_000
)

// A sortedRun is the unconsumed part of a batch.
type sortedRun struct {
	records     []record
	arrayLength int // of the array that backs records
	input       *input
}

// compact copies the remaining records, so that one time in the future does not retain its whole batch.
func (run *sortedRun) compact() {
	run.records, run.arrayLength = slices.Clone(run.records), len(run.records)
	for i := range run.records {
		run.records[i].packed = strings.Clone(run.records[i].packed)
	}
}

// A merger orders the records of all inputs by time. It always reads from the input with the lowest watermark,
// so files of different days follow one another, and files of the same hours interleave.
type merger struct {
	reorderWindow int
	inputs        []*input // those not yet at EOF
	runs          runHeap
	bufferedCount int
	summary       Summary

	entry           Entry // the last one yielded
	consecutiveLate int
}

func (m *merger) mergeInputs(ctx context.Context, yield func(*Entry)) error {
	if err := m.rankInputs(ctx); err != nil {
		return err
	}
	for len(m.inputs) > 0 {
		earliest := slices.MinFunc(m.inputs, compareWatermarks)
		for m.bufferedCount > m.reorderWindow && m.runs[0].records[0].timeMicros <= earliest.watermarkMicros {
			if err := m.yieldNext(yield); err != nil {
				return err
			}
		}
		if err := m.receiveBatch(ctx, earliest); err != nil {
			return err
		}
	}
	for m.bufferedCount > 0 {
		if err := cmp.Or(ctx.Err(), m.yieldNext(yield)); err != nil {
			return err
		}
	}
	return nil
}

func compareWatermarks(x, y *input) int {
	return cmp.Or(cmp.Compare(x.watermarkMicros, y.watermarkMicros), cmp.Compare(x.name, y.name))
}

// rankInputs ranks by the first batch's time, so that the order of the arguments does not affect the result.
func (m *merger) rankInputs(ctx context.Context) error {
	all := slices.Clone(m.inputs)
	for _, in := range all {
		if err := m.receiveBatch(ctx, in); err != nil {
			return err
		}
	}
	slices.SortFunc(all, compareWatermarks)
	for rank, in := range all {
		in.rank = rank
	}
	heap.Init(&m.runs)
	return nil
}

func (m *merger) receiveBatch(ctx context.Context, in *input) error {
	var b *batch
	select {
	case b = <-in.batches:
	case <-ctx.Done():
		return ctx.Err()
	}
	b.parsing.Wait()
	m.summary.Lines += b.lineCount
	m.summary.Unreadable.add(b.unreadable)
	m.summary.Invalid.add(b.invalid)
	if errors.Is(b.readErr, io.ErrUnexpectedEOF) {
		m.summary.Truncated = append(m.summary.Truncated, in.name)
	}
	if b.readErr != nil {
		m.inputs = slices.DeleteFunc(m.inputs, func(other *input) bool { return other == in })
	}
	if len(b.records) > 0 {
		m.bufferedCount += len(b.records)
		heap.Push(&m.runs, &sortedRun{b.records, cap(b.records), in})
	}
	return in.addBatch(b)
}

func (m *merger) yieldNext(yield func(*Entry)) error {
	run := m.runs[0]
	r := &run.records[0]
	m.bufferedCount--
	if run.records = run.records[1:]; len(run.records) == 0 {
		heap.Pop(&m.runs)
	} else if run.records[0].timeMicros != r.timeMicros { // otherwise the run is still the first
		heap.Fix(&m.runs, 0)
	}
	if len(run.records) < run.arrayLength/16 {
		run.compact()
	}

	if r.timeMicros < m.entry.TimeMicros {
		return m.skipLateRecord(r, run.input)
	}
	m.consecutiveLate = 0
	m.entry.unpack(r, run.input.loggedHeaders[r.formatIndex])
	yield(&m.entry)
	return nil
}

func (m *merger) skipLateRecord(r *record, in *input) error {
	late := &m.summary.Late
	if late.Count++; late.First == nil {
		late.First = &Line{File: in.name, Number: r.lineNumber, Reason: fmt.Sprintf("more than %d lines with later times precede it", m.reorderWindow)}
	}
	if m.consecutiveLate++; m.consecutiveLate > maxConsecutiveLate {
		return fmt.Errorf("%s: the times restart before line %d; if several logs were concatenated, pass each as a separate file", in.name, r.lineNumber)
	}
	return nil
}

// runHeap implements [heap.Interface], ordered by each run's first record.
type runHeap []*sortedRun

func (h runHeap) Len() int      { return len(h) }
func (h runHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *runHeap) Push(run any) { *h = append(*h, run.(*sortedRun)) }

func (h runHeap) Less(i, j int) bool {
	x, y := &h[i].records[0], &h[j].records[0]
	if x.timeMicros != y.timeMicros {
		return x.timeMicros < y.timeMicros
	}
	return cmp.Or(h[i].input.rank-h[j].input.rank, x.lineNumber-y.lineNumber) < 0
}

func (h *runHeap) Pop() any {
	last := len(*h) - 1
	run := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return run
}
