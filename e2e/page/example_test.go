package page_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/ratelimit/ratelimit/e2e/internal/demo"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

var (
	screenshots = flag.String("screenshots", "", "`directory` in which to save the example's page")
	warmUp      = flag.Duration("warm-up", 0, "how long to let the charts fill")
)

func TestExamplePage_EachWidthAndColorScheme(t *testing.T) {
	b := openBrowser(t, demo.Start(t, redistest.Start(t, "--maxmemory", "16mb").Addr).Admin)
	b.waitForText("#redis", "of 16 MiB")
	b.waitForText("#refused", "over the limit")
	time.Sleep(*warmUp)
	b.checkEachLayout("page")

	b.runSteps(chromedp.Focus(chromedp.CSS("#requests .chart")))
	b.pressKeys(kb.ArrowLeft)
	b.waitForText("#policies", "/s\n")

	b.lookUpClient("user:acme")
	b.waitForText("#client-panel", "nightly backup")
	b.checkEachLayout("client")
	b.click(`#client-panel [data-key="Override"]`)
	b.checkEachLayout("dialog")
	b.pressKeys(kb.Escape)

	b.setValue("#usage [name=policy]", "api")
	b.setValue("#usage [name=threshold]", "1")
	b.click("#usage button")
	b.waitForText("#usage", "scanned at")
	b.waitUntil("(scrollTo(0, 0), true)") // or the sticky header is in the middle of a screenshot
	b.checkEachLayout("usage")
	b.expectConsoleOnly()
}

func (b *browser) checkEachLayout(name string) {
	b.t.Helper()
	for _, width := range []int64{1280, 390, 800} {
		for _, scheme := range []string{"light", "dark"} {
			b.runSteps(chromedp.EmulateViewport(width, 900))
			b.setColorScheme(scheme)
			b.expectNoOverflow()
			if *screenshots == "" {
				continue
			}
			path := filepath.Join(*screenshots, fmt.Sprintf("%s-%d-%s.png", name, width, scheme))
			if err := os.WriteFile(path, runAction(b, chromedp.FullScreenshot(100)), 0o644); err != nil {
				b.t.Fatal(err)
			}
		}
	}
}

func (b *browser) expectNoOverflow() {
	b.t.Helper()
	const overflowing = `[...document.querySelectorAll("html, h1, #health, .card, dialog")].filter(e => e.scrollWidth > e.clientWidth).map(e => e.id || e.tagName).join()`
	if parts := runAction(b, chromedp.Evaluate[string](overflowing)); parts != "" {
		b.t.Errorf("overflow, at %d pixels: %s", runAction(b, chromedp.Evaluate[int]("innerWidth")), parts)
	}
}
