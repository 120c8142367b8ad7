package page_test

import (
	"errors"
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestPage_MarkupStaysTextAndFitsScreen(t *testing.T) {
	markup := `<img/src=x/onerror=alert(1)><b>` + strings.Repeat("W", 80)
	s := startService(t, serviceOptions{Options: admin.Options{
		InstanceName: markup,
		Reloads:      func() config.Status { return config.Status{Path: markup, Err: errors.New(markup)} },
	}})
	s.chargePlan(markup, 90)
	s.storeBan(markup, markup)
	s.expectStatuses(api, markup, 429)
	b := s.openPage()
	b.runSteps(chromedp.EmulateViewport(320, 700))
	b.setValue("#usage [name=policy]", "plans")
	b.click("#usage button")
	b.click("#refused .link")
	b.click(selectAction("Unban", "api"))
	for _, part := range []string{"#refused", "#bans", "#banners", "#policies", "#instances", "#usage", panel, "dialog"} {
		b.waitForText(part, markup)
	}
	if !b.evaluateCondition("document.images.length === 1") {
		t.Error("the text became an element")
	}
	b.expectNoOverflow()
	b.expectConsoleOnly()
}

func TestLists_PaginateFilterAndEdit(t *testing.T) {
	s := startService(t, serviceOptions{})
	for i := range 12 {
		s.storeBan(fmt.Sprintf("m%02d", i), fmt.Sprint("ticket-", i))
	}
	b := s.openPage()
	b.waitForText("#bans", "12 active")
	b.tabTo("user:m03")
	s.storeBan("a", "")
	b.waitForText("#bans", "user:a")
	if !b.evaluateCondition(`document.activeElement.textContent === "user:m03"`) {
		t.Error("a new row moved the focus")
	}
	b.tabTo("Next")
	b.pressKeys(kb.Enter)
	b.waitForText("#bans", "user:m11")

	b.setValue("#bans .filter", "TICKET-7")
	b.waitForText("#bans", "1 matching")
	b.click(`#bans [data-key="Edit"]`)
	b.waitUntil(`document.querySelector("dialog [name=note]").value === "ticket-7" && document.querySelector("dialog [name=for]").value === ""`)
	b.setValue("dialog [name=note]", "ticket-7, appeal denied")
	b.submitDialog("Save ban")
	b.submitDialog("Confirm save ban")
	b.waitForText("#bans", "appeal denied")
	b.waitForText("#bans", "permanent")

	// A new ban that sorts after the first page is visible at once.
	b.setValue("#bans .filter", "")
	b.waitForText("#bans", "13 active")
	b.lookUpClient("user:zed")
	b.click(panel + ` [data-key="Ban"]`)
	b.submitDialog("Ban")
	b.waitForText("#bans", "user:zed")
	b.expectConsoleOnly()
}

func TestFleet_SameTotalsBehindLoadBalancer(t *testing.T) {
	server := redistest.Start(t)
	var upstreams []*url.URL
	for i := range 3 {
		s := startService(t, serviceOptions{Options: admin.Options{InstanceName: fmt.Sprint("web-", i)}, redis: server})
		for range 10 * (i + 1) {
			s.expectStatuses(plans, "acme", 200)
		}
		upstream, _ := url.Parse(s.URL)
		upstreams = append(upstreams, upstream)
	}
	var requestCount atomic.Int32
	balancer := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(upstreams[requestCount.Add(1)%3])
		r.Out.Host = r.In.Host
	}})
	defer balancer.Close()

	b := openBrowser(t, balancer.URL+"/ops/limits/")
	b.waitForText("#scope", "3 instances running")
	for i := range 3 {
		b.waitUntil(fmt.Sprintf(`document.querySelector("#instances li:nth-child(%d)").innerText.includes("serves this page") &&
			document.getElementById("figures").innerText.includes("60 in the last")`, i+1))
	}
	b.click("#instances li:nth-child(2) .link")
	b.waitForText("#scope", "only web-1")
	b.waitForText("#figures", "20 in the last")
	b.click("#scope .link")
	b.waitForText("#figures", "60 in the last")
	b.expectConsoleOnly()
}

func TestRegions_ShowsBacklogOfAllInstances(t *testing.T) {
	local, eu := redistest.Start(t), redistest.Start(t)
	options := serviceOptions{redis: local, regions: map[string]redis.UniversalClient{"eu": eu.Client()}}
	first, second := startService(t, options), startService(t, options)
	b := first.openPage()
	b.waitForText("#redis", "Region eu")
	b.waitForText("#redis", "lag 0 ms · backlog 0 counters · 0 units dropped")
	eu.Kill()
	first.expectStatuses(api, "alice", 200)
	second.expectStatuses(api, "bob", 200)
	b.waitForText("#redis", "backlog 2 counters")
	b.waitForText("#banners", "Replication to region eu is failing")
	b.expectNoText("#redis", "lag 0 ms")
	b.expectConsoleOnly()
}

func TestUsage_ListsClientsNearLimit(t *testing.T) {
	s := startService(t, serviceOptions{})
	for user, cost := range map[string]int{"acme": 950, "bob": 85, "idle": 5} {
		s.chargePlan(user, cost)
	}
	b := s.openPage()
	b.setValue("#usage [name=policy]", "plans")
	b.setValue("#usage [name=threshold]", "most")
	b.click("#usage button")
	b.waitForText("#usage-error", "such as 80%")

	b.setValue("#usage [name=threshold]", "80%")
	if err := s.redis.Freeze(); err != nil {
		t.Skip(err)
	}
	b.click("#usage button")
	b.waitForText("#usage", "Scanning")
	if err := s.redis.Thaw(); err != nil {
		t.Fatal(err)
	}
	b.waitForText("#usage", "2 of 3 counters")
	b.waitForText("#usage li", "950 of 1,000")
	b.waitForText("#usage li", "if its tier is pro")
	b.expectNoText("#usage", "user:idle")
	b.click("#usage .link")
	b.waitForText(panel, "user:acme")
	b.expectConsoleOnly()
}

func TestBan_UnconfirmedWhileRedisIsFrozen(t *testing.T) {
	s := startService(t, serviceOptions{timeout: time.Second})
	s.storeBan("alice", "") // loads the script
	b := s.openPage()
	b.lookUpClient("user:bob")
	b.click(panel + ` [data-key="Ban"]`)
	if err := s.redis.Freeze(); err != nil {
		t.Skip(err)
	}
	b.submitDialog("Ban")
	b.waitUntil(`document.querySelector("dialog form").ariaBusy === "true"`)
	b.waitForText("dialog .primary", "Sending…")
	b.waitForText("dialog .banner.warn", "may have been applied")
	if err := s.redis.Thaw(); err != nil {
		t.Fatal(err)
	}
	b.waitForText("#health", "Redis is up")
	b.expectConsoleOnly("status of 503")
}

func TestOutage_ShownPerPolicyAndLookupRecovers(t *testing.T) {
	s := startService(t, serviceOptions{timeout: time.Second})
	b := s.openPage()
	s.redis.Kill()
	s.expectStatuses(api, "bob", 200, 200, 200, 429)
	s.expectStatuses(login, "bob", 503, 503)
	b.waitForText("#banners", "Redis is failing at "+s.redis.Addr)
	b.waitForText("#banners", "Refused with 503: login.\nUnlimited: search.\nLimited per instance: api, plans.")
	b.waitForText("#scope", "the other instances are not shown without Redis")
	b.waitForText("#figures", "1 with 429 · 2 with 503")
	b.waitForText("#figures", "6 decisions without Redis")
	b.waitForText("#bans", "last known state")
	b.expectConsoleOnly()

	b.lookUpClient("user:alice")
	b.waitForText(panel, "The lookup failed")
	if err := s.redis.Restart(); err != nil {
		t.Fatal(err)
	}
	b.waitForText(panel, "0 of 3 used")
	b.waitForText("#scope", "1 instance running")

	s.Close()
	b.waitForText("#banners", "The server does not respond")
}

func TestPassword_InPageURL(t *testing.T) {
	const password = "correct-horse-battery"
	authorize, err := admin.Password(password)
	if err != nil {
		t.Fatal(err)
	}
	s := startService(t, serviceOptions{Options: admin.Options{Authorize: authorize}})
	b := openBrowser(t, strings.Replace(s.URL, "//", "//carol:"+password+"@", 1)+"/ops/limits/")
	b.waitForText("#health", "Redis is up")
	b.expectConsoleOnly()
}
