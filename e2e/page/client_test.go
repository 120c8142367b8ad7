package page_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/ratelimit/ratelimit/keyfuncs"
)

const panel = "#client-panel"

// selectAction returns the selector of a button in a policy's row of the client panel.
func selectAction(text, policy string) string {
	return fmt.Sprintf(`%s [aria-label="%s under %s"]`, panel, text, policy)
}

func TestClient_LookUpBanAndUnbanByKeyboard(t *testing.T) {
	s := startService(t, serviceOptions{})
	s.expectStatuses(api, "bob", 200)
	b := s.openPage()
	b.waitForText("#health", "Redis is up")

	b.lookUpClient("user:bob")
	b.waitForText(panel, "1 of 3 used · 2 remaining")
	b.tabTo("Ban")
	b.pressKeys(kb.Enter)
	b.waitForText("dialog", "user:bob")
	b.pressKeys("\t\tscraping" + kb.Enter)
	b.waitForText("#bans", "scraping")
	b.waitForText(panel, "banned")
	s.expectStatuses(api, "bob", 429)
	s.expectStatuses(api, "alice", 200)
	b.waitForText("#refused", "user:bob")

	b.tabTo("Unban")
	b.pressKeys(kb.Enter)
	b.waitForText("dialog", "All its bans end now")
	b.pressKeys(kb.Enter)
	b.waitForText("#bans", "No bans")
	b.waitForText("#toast", "Removed 1 ban of user:bob")
	s.expectStatuses(api, "bob", 200)

	b.waitUntil(`document.activeElement.closest("#client-panel")`)
	b.pressKeys(kb.Escape)
	b.waitUntil(`document.getElementById("client-panel").hidden`)
	b.expectConsoleOnly()
}

func TestClient_ResetAndOverride(t *testing.T) {
	s := startService(t, serviceOptions{})
	s.expectStatuses(api, "bob", 200, 200, 200, 429)
	b := s.openPage()
	b.click("#refused .link")
	b.waitForText(panel, "over the limit")

	b.click(selectAction("Reset", "api"))
	b.submitDialog("Reset")
	b.waitForText(panel, "0 of 3 used")

	b.click(selectAction("Override", "api"))
	b.setValue("dialog [name=limit]", "sliding-log five/1h")
	b.submitDialog("Override")
	b.waitForText("#limit-error", "five")
	b.waitUntil(`document.activeElement.name === "limit" && document.activeElement.ariaInvalid`)
	b.setValue("dialog [name=limit]", "5/h")
	b.expectNoText("dialog", "five")
	b.setValue("dialog [name=for]", "1d12h")
	b.submitDialog("Override")
	b.waitForText("#overrides", "sliding-log 5/1h · api · 36 h left")
	s.expectStatuses(api, "bob", 200, 200, 200, 200, 200, 429)

	b.click(`#overrides [data-key="Remove"]`)
	b.submitDialog("Remove override")
	b.waitForText("dialog", "The counter is still full")
	b.submitDialog("Close")
	b.waitForText(panel, "5 of 3 used")
	b.expectConsoleOnly("status of 400")
}

func TestClient_FoundByPartOfKeyAndResetWithScope(t *testing.T) {
	s := startService(t, serviceOptions{})
	s.expectStatuses(search, "bob", 200, 429)
	s.expectStatuses(login, "bob", 200, 429)
	s.chargePlan("bob", 50)
	b := s.openPage()
	for _, client := range []string{"email:Bob@example.com", "email:bob@example.com + 127.0.0.1", "127.0.0.0/8"} {
		b.lookUpClient(client)
		b.waitForText(panel, "counts by ip + form:email")
		b.waitForText(panel, "over the limit")
		b.pressKeys(kb.Escape)
		b.waitUntil(`document.getElementById("client-panel").hidden && document.getElementById("client").value === ""`)
		b.waitUntil(`(document.activeElement.blur(), true)`)
	}

	b.lookUpClient("user:bob")
	b.waitForText(panel, "user:bob + route:POST /search")
	b.waitForText(panel, "over the limit")
	b.click(panel + ` [data-key="Reset…"]`)
	b.waitUntil(`document.querySelector("dialog [name=policy]").validity.valueMissing`)
	b.setValue("dialog [name=policy]", "search")
	b.submitDialog("Reset")
	b.waitForText("dialog", "Would erase: user:bob + route:POST /search under policy search, 1 used")
	s.expectStatuses(search, "bob", 429)
	b.submitDialog("Confirm reset")
	b.waitForText("#toast", "Reset 1 counter of user:bob under policy search")
	s.expectStatuses(search, "bob", 200)
	b.waitForText(panel, "50 of 1,000 used")
	b.expectConsoleOnly()
}

func TestClient_OverrideUsesPolicyKeyOrder(t *testing.T) {
	s := startService(t, serviceOptions{})
	s.expectStatuses(login, "bob", 200, 429)
	b := s.openPage()
	b.lookUpClient("email:bob@example.com + 127.0.0.1")
	b.waitForText(panel, "over the limit")
	b.click(selectAction("Override", "login"))
	b.setValue("dialog [name=limit]", "5/h")
	b.submitDialog("Override")
	b.waitForText("#overrides", "ip:127.0.0.1 + digest:")
	s.expectStatuses(login, "bob", 200)
	b.expectConsoleOnly()
}

func TestReset_OffersFullCountersOfOnePart(t *testing.T) {
	s := startService(t, serviceOptions{})
	s.expectStatuses(search, "bob", 200, 429)
	s.expectStatuses(api, "bob", 200, 200, 200, 429)
	s.chargePlan("bob", 1000)
	b := s.openPage()
	b.lookUpClient("user:bob + route:POST /search")
	b.waitForText(panel, "3 of 3 used")
	b.click(selectAction("Reset", "search"))
	b.submitDialog("Reset")
	b.waitForText("dialog", "The counter is still full: user:bob under policy api")
	b.click(`dialog [data-key="Reset under api"]`)
	b.submitDialog("Reset")
	b.waitForText("dialog", "Erased: user:bob under policy api, 3 used")
	b.expectConsoleOnly()
}

func TestClient_UnknownTierHasNoDecision(t *testing.T) {
	s := startService(t, serviceOptions{})
	s.chargePlan("acme", 301)
	b := s.openPage()
	b.lookUpClient("user:acme")
	b.waitForText(panel, "If pro: 301 of 1,000 used · 699 remaining")
	b.expectNoText(panel, "over the limit")

	b.click(selectAction("Override", "plans"))
	b.waitUntil(`document.querySelector("dialog [name=limit]").value === ""`)
	b.pressKeys("\tTier pro")
	b.submitDialog("Override")
	b.waitForText(panel, "Override to tier pro")
	b.waitForText(panel, "301 of 1,000 used")
	b.expectNoText(panel, "If ")
	b.expectConsoleOnly()
}

func TestBan_WarnsBeforeStoring(t *testing.T) {
	s := startService(t, serviceOptions{})
	s.storeBan("bob", "chargeback fraud")
	b := s.openPage()
	b.lookUpClient("user:bob")

	b.click(panel + ` [data-key="Ban"]`)
	b.submitDialog("Ban")
	b.waitForText("dialog", "It replaces this ban: banned under all policies permanently (chargeback fraud)")

	b.setValue("dialog [name=policy]", "login")
	b.expectNoText("dialog", "It replaces")
	b.submitDialog("Ban")
	b.waitForText("dialog", "The ban matches no request: login counts by ip + form:email")
	if bans, _, err := s.limiter.ListRules(t.Context(), keyfuncs.UserKey("bob")); len(bans) != 1 || !bans[0].Until.IsZero() {
		t.Fatalf("before the confirmation the bans are %+v, %v", bans, err)
	}
	b.submitDialog("Confirm ban")
	b.waitForText("#bans", "matches no request")
	b.waitForText("#bans", "chargeback fraud")
	b.expectConsoleOnly()
}

func TestUnban_OffersToResetFullCounter(t *testing.T) {
	s := startService(t, serviceOptions{})
	s.expectStatuses(login, "bob", 200, 429, 429, 429, 429)
	b := s.openPage()
	b.waitForText("#bans", "automatic")
	b.click(`#bans [data-key="Unban"]`)
	b.submitDialog("Unban")
	b.waitForText("dialog", "The counter is still full")
	b.click(`dialog [data-key="Reset the counter"]`)
	b.submitDialog("Reset")
	b.waitForText("#toast", "Reset 1 counter")
	s.expectStatuses(login, "bob", 200)
	b.expectConsoleOnly()
}

func TestForms_ErrorsAppearAtTheirField(t *testing.T) {
	b := startService(t, serviceOptions{}).openPage()
	messages := map[string]bool{}
	for client, expected := range map[string]string{"alice": "user:", "203.0.113.777": "255", "bob@example.com": "email:"} {
		b.setValue("#client", client)
		b.expectNoText("#client-error", " ")
		b.click("#lookup button")
		b.waitForText("#client-error", expected)
		b.waitUntil(fmt.Sprintf(`document.activeElement.id === "client" && document.activeElement.value === %q`, client))
		messages[runAction(b, chromedp.Evaluate[string](`document.getElementById("client-error").innerText`))] = true
	}
	if len(messages) != 3 {
		t.Errorf("three different errors have the messages %v", messages)
	}

	b.setValue("#client", "203.0.113.0/24")
	b.click("#lookup button")
	b.click(panel + ` [data-key="Ban"]`)
	b.setValue("dialog [name=note]", strings.Repeat("n", 501))
	b.submitDialog("Ban")
	b.waitForText("#note-error", "501 bytes")
	b.setValue("dialog [name=note]", "")
	note := strings.Repeat("ticket ", 31) // 217 characters
	b.waitUntil(`document.activeElement.name === "note"`)
	b.pressKeys(note + kb.Enter)
	b.waitForText("#bans", "ip:203.0.113.0/24")
	b.waitUntil(fmt.Sprintf(`document.querySelector("#bans bdi").textContent === %q`, note))
	b.expectConsoleOnly("status of 400")
}

func TestClient_SecretIsReplacedByDigest(t *testing.T) {
	const secret = "sk_live_4eC39"
	b := startService(t, serviceOptions{}).openPage()
	b.lookUpClient("key:" + secret + "x")
	b.waitForText(panel, keyfuncs.SecretKey(secret+"x").String())
	const pageState = `location.href + document.body.innerText + document.getElementById("client").value + performance.getEntries().map(e => e.name)`
	if text := runAction(b, chromedp.Evaluate[string](pageState)); strings.Contains(text, secret) {
		t.Errorf("the secret is still in: %s", text)
	}
	b.expectConsoleOnly()
}
