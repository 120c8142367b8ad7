import { getJSON } from "./api.js";
import { Changes } from "./changes.js";
import { ClientPanel } from "./client.js";
import { getById, h, setChildren, showFieldError } from "./dom.js";
import { formatTime } from "./format.js";
import { getHealth, showRedis } from "./health.js";
import { showInstances } from "./instances.js";
import { RuleList } from "./rules.js";
import { showTraffic } from "./traffic.js";
import { UsageView } from "./usage.js";

let policies = [];
let selectedInstance = ""; // "" for the fleet
let isPaused = false;
let lastReplyTime;
let lastHealth;

const changes = new Changes(() => policies, refreshAfterChange);
const clientPanel = new ClientPanel(() => policies, changes);
const lookUpClient = (client, tier) => clientPanel.open(client, tier);
const usageView = new UsageView(lookUpClient);
const ruleLists = {
  ban: new RuleList({ name: "bans", removeLabel: "Unban", removeRule: (rule) => changes.removeBan(rule), editRule: (rule) => changes.setBan(rule), lookUpClient }),
  override: new RuleList({
    name: "overrides", removeLabel: "Remove", removeRule: (rule) => changes.removeOverride(rule), editRule: (rule) => changes.setOverride(rule), lookUpClient,
  }),
};

const getStatusQuery = () => ({ span: document.querySelector("#span :checked").value, instance: selectedInstance });

async function refreshStatus() {
  const query = getStatusQuery();
  try {
    const status = await getJSON("status", query);
    if (JSON.stringify(query) !== JSON.stringify(getStatusQuery())) return;
    lastReplyTime = Date.now();
    showInstances(status, selectInstance);
    showTraffic(status, policies, lookUpClient);
    showRedis(status);
    showHealth(getHealth(status, policies));
  } catch (error) {
    const text = `${lastReplyTime ? `The data is from ${formatTime(lastReplyTime)}. ` : ""}Retrying after: ${error.message}`;
    showHealth({ tone: "bad", summary: "No connection", isStale: true, alerts: [{ tone: "bad", title: "The server does not respond.", text }] });
  }
}

function selectInstance(id) {
  selectedInstance = id;
  getById("scope-title").scrollIntoView({ block: "nearest" });
  refreshStatus();
}

function showHealth(health) {
  lastHealth = health;
  const { tone, summary, alerts, isStale = false } = health;
  document.title = alerts.length ? `${summary} · Rate limits` : "Rate limits";
  document.body.classList.toggle("stale", isStale);
  setChildren(getById("health"), isPaused ? h("span.pill.dot", `Paused at ${formatTime(lastReplyTime ?? Date.now())}`) : h(`span.pill.dot.${tone}`, summary));
  setChildren(getById("banners"), alerts.map((alert) => h(`p.banner.${alert.tone}`, h("b", alert.title), ` ${alert.text}`)));
}

// These ignore errors, since refreshStatus meets and shows the same ones.
const refreshRules = () => Promise.allSettled(Object.values(ruleLists).map((list) => list.refresh()));
const refreshPolicies = () => Promise.allSettled([getJSON("policies").then(({ items }) => usageView.setPolicies((policies = items)))]);

function refreshAfterChange(change) {
  const refreshList = ([action, list]) => (action === change?.action ? list.revealRule(change) : list.refresh());
  return Promise.allSettled([clientPanel.refresh(), ...Object.entries(ruleLists).map(refreshList)]);
}

function scheduleRefresh(refresh, intervalMillis) {
  setTimeout(async () => {
    if (!isPaused && !document.hidden) await refresh();
    scheduleRefresh(refresh, intervalMillis);
  }, intervalMillis);
}

getById("lookup").onsubmit = async (event) => {
  event.preventDefault();
  const input = getById("client");
  const button = event.target.querySelector("button");
  setChildren(button, "Searching…");
  try {
    await lookUpClient(input.value);
    input.value = ""; // it may be a secret
  } catch (error) {
    showFieldError(input, error.message);
  }
  setChildren(button, "Look up");
};
getById("span").onchange = refreshStatus;
getById("pause").onclick = () => {
  isPaused = !isPaused;
  setChildren(getById("pause"), isPaused ? "Resume" : "Pause");
  if (lastHealth) showHealth(lastHealth);
};
document.onkeydown = (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.closest("input:not([type=radio]), dialog")) return;
  event.preventDefault();
  getById("client").focus();
};

await refreshPolicies();
await Promise.all([refreshStatus(), refreshRules()]);
scheduleRefresh(refreshStatus, 1000);
scheduleRefresh(refreshRules, 3000);
scheduleRefresh(() => Promise.allSettled([clientPanel.refreshIfDue()]), 3000);
scheduleRefresh(refreshPolicies, 5000);
