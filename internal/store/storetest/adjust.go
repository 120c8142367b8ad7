package storetest

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
)

func testAddUpToMaxUsed(f *fixture) {
	op := f.newOp("a", 4)
	f.admit(op)
	f.adjust(op, store.Adjustment{Units: 3, MaxUsed: limit})
	f.expectUsed(op, 7)
	f.adjust(op, store.Adjustment{Units: 100, MaxUsed: limit})
	f.expectUsed(op, limit)
	result := f.adjust(op, store.Adjustment{Units: 100, MaxUsed: store.MaxOverrun})
	if used := f.spec.Used(result.State, result.NowMicros); used != limit+100 {
		f.Errorf("used in the result = %d, expected %d", used, limit+100)
	}
	f.expectUsed(op, limit+100)
}

func testRefund(f *fixture) {
	op := f.newOp("a", limit/2)
	first, second := f.admit(op)[0], f.admit(op)[0]
	f.expectOutcome(f.admit(op)[0], false, false)
	f.adjust(op, store.Adjustment{Units: -op.Cost, Receipt: first.Receipt})
	f.expectOutcome(f.admit(op)[0], true, true)
	f.adjust(op, store.Adjustment{Units: -2, Receipt: second.Receipt})
	f.expectUsed(op, limit-2)
}

func testRefundAfterWindow(f *fixture) {
	op := f.newOp("a", 4)
	expired := f.admit(op)[0]
	f.advance(3 * window)
	f.admit(op)
	f.adjust(op, store.Adjustment{Units: -op.Cost, Receipt: expired.Receipt})
	f.expectUsed(op, op.Cost)
}

func testRefundWithZeroReceipt(f *fixture) {
	op := f.newOp("a", 3)
	f.adjust(op, store.Adjustment{Units: -1})
	for range 3 {
		f.admit(op)
		f.advance(time.Second)
	}
	f.adjust(op, store.Adjustment{Units: -4})
	f.expectUsed(op, 5)
	f.adjust(op, store.Adjustment{Units: -100})
	f.expectUsed(op, 0)
	f.expectOutcome(f.admit(f.newOp("a", limit))[0], true, true)
	f.expectOutcome(f.admit(f.newOp("a", 1))[0], false, false)
}

func testLease(f *fixture) {
	op, lease := f.newOp("a", 2), f.spec.Window()
	renewed := f.admit(op)[0].Receipt
	f.admit(f.newOp("a", 3)) // never renewed
	for range 3 {
		f.advance(lease / 2)
		f.dryRun(op) // after a step of Redis's clock, the first call appears to be past its deadline
		renewed = f.adjust(op, store.Adjustment{Units: op.Cost, MaxUsed: store.MaxOverrun, Receipt: renewed, Renew: true}).Receipt
	}
	f.expectUsed(op, op.Cost)
	f.advance(time.Second)
	f.admit(op)
	for range 2 {
		f.adjust(op, store.Adjustment{Units: -op.Cost, Receipt: renewed})
		f.expectUsed(op, op.Cost)
	}
}

func testDelete(f *fixture) {
	deleted, kept := f.newOp("deleted", limit), f.newOp("kept", limit)
	f.admit(deleted, kept)
	f.expectOutcome(f.admit(deleted)[0], false, false)
	if err := f.Store.Delete(f.Context(), []string{string(deleted.Key), string(f.newKey("other", "missing"))}); err != nil {
		f.Fatal(err)
	}
	f.expectOutcome(f.admit(deleted)[0], true, true)
	f.expectUsed(kept, limit)
}

func testScan(f *fixture) {
	var expected []string
	for hashTag, isSelected := range map[string]bool{`u[*]1`: true, `x|u[*]`: true, `u[*]?\`: true, `u*`: false, `u[a]`: false} {
		for _, suffix := range []string{":api", ":api2"} {
			op := f.newOp("", 1)
			op.Key = f.newKey(hashTag, suffix)
			if f.admit(op); isSelected && suffix == ":api" {
				expected = append(expected, string(op.Key))
			}
		}
	}
	f.dryRun(f.newOp("u[*]:api", 1)) // creates no key

	var actual []string
	for keys, err := range f.Store.Scan(f.Context(), store.KeyFilter{Prefix: f.Name() + ":", Substring: "u[*]", Suffix: ":api"}) {
		if err != nil {
			f.Fatal(err)
		}
		actual = append(actual, keys...)
	}
	slices.Sort(actual)
	slices.Sort(expected)
	if actual = slices.Compact(actual); !slices.Equal(actual, expected) {
		f.Errorf("keys = %q, expected %q", actual, expected)
	}
}
