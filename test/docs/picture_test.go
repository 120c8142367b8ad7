package docs_test

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/rltest"
)

var redraw = flag.Bool("redraw", false, "rewrite docs/algorithms.svg")

// TestAlgorithmsPicture_IsCurrent draws the real decisions of each algorithm on one burst.
func TestAlgorithmsPicture_IsCurrent(t *testing.T) {
	const (
		path            = "../../docs/algorithms.svg"
		limit, window   = 5, 10 * time.Second
		from, to, every = 7 * time.Second, 23 * time.Second, 500 * time.Millisecond
		top, rowHeight  = 70, 56
	)
	x := func(at time.Duration) int { return 150 + int((at-6*time.Second)*24/time.Second) }
	bottom := top + rowHeight*len(rltest.RateAlgorithms) - 16

	var svg bytes.Buffer
	draw := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	drawAdmitted := func(x, y int) { draw(`<circle cx="%d" cy="%d" r="4.5" fill="#0b6bcb"/>`, x, y) }
	drawRefused := func(x, y int) { draw(`<path d="M%d %dl6 6m0-6l-6 6" stroke="#c2410c" stroke-width="1.5"/>`, x-3, y-3) }
	drawDelayed := func(x, y, untilX, untilY int) {
		draw(`<path d="M%d %dL%d %d" stroke="#8bb8e8"/><circle cx="%[1]d" cy="%[2]d" r="3.5" fill="#fff" stroke="#0b6bcb"/>`, x, y, untilX, untilY)
	}

	draw(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 %d" font-family="sans-serif" font-size="14" fill="#1f2328">`, bottom+36)
	draw(`<title>Five algorithms, each at %d per %v, answer a request every %v</title>`, limit, window, every)
	draw(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	draw(`<text x="12" y="26" font-weight="bold">%d per %v, and a request every %v</text>`, limit, window, every)
	draw(`<text x="530" y="26">served</text><text x="620" y="26">refused</text><text x="715" y="26">held until its turn</text>`)
	drawAdmitted(518, 21)
	drawRefused(608, 21)
	drawDelayed(690, 21, 708, 21)
	for at := window; at <= 3*window; at += window {
		draw(`<path d="M%d %dV%d" stroke="#afb8c1" stroke-dasharray="3 3"/><text x="%[1]d" y="%[4]d" text-anchor="middle">%v</text>`, x(at), top-24, bottom, bottom+20, at)
	}

	for row, a := range rltest.RateAlgorithms {
		fixture, y, served := rltest.OpenMemory(t), top+row*rowHeight, 0
		for at := from; at < to; at += every {
			fixture.SetTime(rltest.Epoch.Add(at))
			switch d := fixture.ReserveUncached(t, rltest.NewFailClosedClaim("picture", a.NewLimit(limit, window))); {
			case !d.Allowed:
				drawRefused(x(at), y)
				continue
			case a.Name == rltest.LeakyBucket.Name:
				drawDelayed(x(at), y, x(at+d.Delay), y+30)
				drawAdmitted(x(at+d.Delay), y+30)
			default:
				drawAdmitted(x(at), y)
			}
			served++
		}
		draw(`<text x="12" y="%d">%s</text><text x="888" y="%[1]d" text-anchor="end">%[3]d served</text>`, y+5, a.Name, served)
	}
	draw(`</svg>`)

	if *redraw {
		if err := os.WriteFile(path, svg.Bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	current, err := os.ReadFile(path)
	if err != nil || !bytes.Equal(bytes.ReplaceAll(current, []byte("\r"), nil), svg.Bytes()) {
		t.Errorf("%s is out of date (%v): run go test ./test/docs -run Picture -redraw", path, err)
	}
}
