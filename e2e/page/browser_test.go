// Package page_test drives the admin page in headless Chromium.
package page_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/ratelimit/ratelimit/internal/installed"
)

const stepTimeout = 30 * time.Second

type browser struct {
	t   *testing.T
	ctx context.Context

	mu            sync.Mutex
	consoleErrors []string
}

func openBrowser(t *testing.T, url string) *browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(installed.Program(t, "chromium")), chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.StartTimeout(time.Minute),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, closeBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	b := &browser{t: t, ctx: ctx}

	var listener sync.WaitGroup
	messages := chromedp.Console(ctx)
	listener.Go(func() {
		for m, err := range messages {
			if err == nil && (m.Type == "error" || m.Type == "warning" || m.Type == chromedp.ConsoleException) {
				b.mu.Lock()
				b.consoleErrors = append(b.consoleErrors, fmt.Sprint(m.Text, " at ", m.URL))
				b.mu.Unlock()
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		closeBrowser()
		listener.Wait()
	})
	b.runSteps(chromedp.EmulateViewport(1280, 900), chromedp.Navigate(url))
	return b
}

// expectConsoleOnly fails the test if the console has an error or a warning with none of these texts.
func (b *browser) expectConsoleOnly(expected ...string) {
	b.t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, message := range b.consoleErrors {
		if !slices.ContainsFunc(expected, func(text string) bool { return strings.Contains(message, text) }) {
			b.t.Errorf("console: %s", message)
		}
	}
}

func (b *browser) runSteps(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	runAction(b, chromedp.Steps(steps...))
}

func runAction[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, stepTimeout)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		b.t.Fatal(err)
	}
	return result
}

func (b *browser) evaluateCondition(condition string) bool {
	b.t.Helper()
	return runAction(b, chromedp.Evaluate[bool]("Boolean("+condition+")"))
}

func (b *browser) waitUntil(condition string) {
	b.t.Helper()
	for deadline := time.Now().Add(stepTimeout); !b.evaluateCondition(condition); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("timeout waiting for: %s\nThe page reads:\n%s", condition, runAction(b, chromedp.Evaluate[string]("document.body.innerText")))
		}
	}
}

// waitForText waits until the element shows the text.
func (b *browser) waitForText(selector, text string) {
	b.t.Helper()
	b.waitUntil(fmt.Sprintf("[document.querySelector(%q)].some(e => e?.checkVisibility() && e.innerText.includes(%s))", selector, strconv.QuoteToASCII(text)))
}

func (b *browser) click(selector string) {
	b.t.Helper()
	b.runSteps(chromedp.Click(chromedp.CSS(selector)))
}

func (b *browser) pressKeys(keys string) {
	b.t.Helper()
	b.runSteps(chromedp.KeyEvent(keys))
}

// lookUpClient starts with the shortcut. KeyEvent would type its slash even though the page prevents that.
func (b *browser) lookUpClient(client string) {
	b.t.Helper()
	slash := input.DispatchKeyEventParams{Type: input.DispatchKeyEventTypeKeyDown, Key: "/", Text: "/"}
	if _, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, slash); err != nil {
		b.t.Fatal(err)
	}
	b.pressKeys(client + kb.Enter)
}

// tabTo presses Tab until the control with this text has the focus.
func (b *browser) tabTo(text string) {
	b.t.Helper()
	var visited []string
	for range 40 {
		focused := runAction(b, chromedp.Evaluate[string]("document.activeElement.textContent.slice(0, 30)"))
		if focused == text {
			return
		}
		visited = append(visited, focused)
		b.pressKeys("\t")
	}
	b.t.Fatalf("the keyboard does not reach %q, only %q", text, visited)
}

func (b *browser) setColorScheme(scheme string) {
	b.t.Helper()
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features}); err != nil {
		b.t.Fatal(err)
	}
}

// setValue replaces the value of a form control, as typing would.
func (b *browser) setValue(selector, value string) {
	b.t.Helper()
	b.waitUntil(fmt.Sprintf(`[document.querySelector(%q)].some(e => e && (e.value = %s, e.dispatchEvent(new Event("input", {bubbles: true}))))`, selector, strconv.QuoteToASCII(value)))
}

// expectNoText fails the test if the element shows the text.
func (b *browser) expectNoText(selector, text string) {
	b.t.Helper()
	if actual := runAction(b, chromedp.Evaluate[string](fmt.Sprintf("document.querySelector(%q).innerText", selector))); strings.Contains(actual, text) {
		b.t.Errorf("%s shows %q:\n%s", selector, text, actual)
	}
}

// submitDialog clicks the dialog's primary button, once it has this text.
func (b *browser) submitDialog(text string) {
	b.t.Helper()
	b.waitUntil(fmt.Sprintf(`document.querySelector("dialog[open] .primary")?.textContent === %q`, text))
	b.click("dialog .primary")
}
