// The traffic of the fleet, or of one instance.

import { Timeline } from "./chart.js";
import { getById, h, renderBar, renderClientLink, renderHeading, renderPill, setChildren } from "./dom.js";
import {
  formatCount, formatDuration, formatInteger, formatLatency, formatPercent, formatPlural, formatRate, formatTime, joinParts, reasonLabels, sum,
} from "./format.js";

const maxPolicyRows = 24;
const collapsedClientCount = 8;
let cursorOffset = null;
let isClientListExpanded = false;

export function showTraffic(status, policies, lookUpClient) {
  const { traffic } = status;
  const redraw = () => showTraffic(status, policies, lookUpClient);
  const timeline = new Timeline(traffic, cursorOffset, (offset) => {
    if (offset === cursorOffset) return;
    cursorOffset = offset;
    redraw();
  });
  setChildren(getById("figures"), renderFigures(traffic));
  setChildren(getById("requests"), renderRequests(timeline));
  setChildren(getById("policies"), renderPolicies(timeline, policies), renderFileStatus(status.file));
  setChildren(getById("refused"), renderMostRefused(traffic.mostRefused, lookUpClient, redraw));
  setChildren(getById("latency"), renderHistogram(traffic.latency));
}

const get429Counts = ({ refused, unavailable }) => refused.map((count, i) => count - unavailable[i]);

function renderFigures({ requests, seconds, latency, calls, withoutRedis }) {
  const renderFigure = (title, value, note, tone = "") => h("div.card", h("dt", title), h(`dd.${tone}`, h("b", value), h("small", note)));
  const refusedCount = sum(requests.refused);
  const unavailableCount = sum(requests.unavailable);
  const totalCount = sum(requests.admitted) + refusedCount;
  const fallbackCount = sum(withoutRedis);
  const batching = calls.total ? `in batches of ${formatRate(calls.counters / calls.total)} on average` : "none in this period";
  return [
    renderFigure("Requests", `${formatRate(totalCount / (sum(seconds) || 1))}/s`, `${formatCount(totalCount)} in the last ${formatDuration(sum(seconds))}`),
    renderFigure("Refused", formatPercent(refusedCount, totalCount),
      joinParts(`${formatCount(refusedCount - unavailableCount)} with 429`, unavailableCount && `${formatCount(unavailableCount)} with 503`)),
    renderFigure("Decision latency, p99", formatQuantile(latency, 0.99), `median ${formatQuantile(latency, 0.5)}`),
    calls.failed || fallbackCount
      ? renderFigure("Calls to Redis", `${formatCount(calls.failed)} failed`, `${formatPlural(fallbackCount, "decision")} without Redis`, "bad")
      : renderFigure("Calls to Redis", `${formatRate(calls.total / (sum(seconds) || 1))}/s`, batching),
  ];
}

// formatQuantile returns the bound of the quantile's bucket.
function formatQuantile({ bounds, counts }, quantile) {
  const rank = quantile * sum(counts);
  if (rank === 0) return "–";
  let cumulativeCount = 0;
  const i = counts.findIndex((count) => (cumulativeCount += count) >= rank);
  return i < bounds.length ? `≤ ${formatLatency(bounds[i])}` : `> ${formatLatency(bounds.at(-1))}`;
}

function renderRequests(timeline) {
  const { traffic } = timeline;
  const { requests } = traffic;
  const i = timeline.cursorIndex ?? timeline.pointCount - 1;
  const renderValue = (tone, label, counts) => h(`span.dot.${tone}`, `${label} `, h("b", `${formatRate(timeline.toRates(counts)[i] ?? 0)}/s`));
  const time = Date.parse(traffic.end) - 1000 * sum(traffic.seconds.slice(i + 1));
  const maxY = timeline.findMaxY(requests);
  return [
    renderHeading("Requests per second", h("p.row.legend", { "aria-live": timeline.cursorIndex !== null && "polite" },
      h("span", formatTime(time)),
      renderValue("admitted", "admitted", requests.admitted),
      renderValue("refused", "429", get429Counts(requests)),
      sum(requests.unavailable) > 0 && renderValue("unavailable", "503", requests.unavailable),
      sum(traffic.withoutRedis) > 0 && h("span.dot.warn", "without Redis"))),
    h("div.plot",
      h("div.y-axis", [1, 0.5, 0].map((share) => h("span", formatRate(share * maxY)))),
      timeline.renderChart(requests, "Admitted and refused requests over time. The arrow keys move the cursor.", true),
      h("div.x-axis", h("span", `${formatDuration(traffic.span)} ago`), h("span", `${formatDuration(traffic.span / 2)} ago`), h("span", "now"))),
  ];
}

// renderPolicies keeps the configured order, so that rows do not move, and fills free rows with idle policies.
function renderPolicies(timeline, policies) {
  const { traffic } = timeline;
  const seriesByName = new Map(traffic.policies.map((series) => [series.policy, series]));
  const policyByName = new Map(policies.map((policy) => [policy.name, policy]));
  const names = [...new Set([...policyByName.keys(), ...[...seriesByName.keys()].sort()])];
  let freeRowCount = maxPolicyRows - seriesByName.size;
  const shownNames = names.filter((name) => seriesByName.has(name) || freeRowCount-- > 0);
  const zeros = traffic.seconds.map(() => 0);
  const formatValue = (counts) => (timeline.cursorIndex === null ? formatCount(sum(counts)) : `${formatRate(timeline.toRates(counts)[timeline.cursorIndex])}/s`);

  const renderRow = (name) => {
    const { limit, tiers = {}, shadow, countsBy, limitFunc, onFailure = "local" } = policyByName.get(name) ?? {};
    const series = seriesByName.get(name) ?? { admitted: zeros, refused: zeros, unavailable: zeros };
    const refusedCount = sum(series.refused);
    const unavailableCount = sum(series.unavailable);
    const admittedCount = sum(series.admitted);
    const tierCount = Object.keys(tiers).length;
    return h("li.policy", { "data-key": name },
      h("div",
        h("p.row", h("b", name), shadow && renderPill("warn", "shadow"), onFailure !== "local" && renderPill("", `fails ${onFailure}`)),
        h("small", { title: Object.entries(tiers).map((tier) => tier.join(": ")).join("\n") },
          joinParts(limit && `${limit} by ${countsBy}`, tierCount && formatPlural(tierCount, "tier"), limitFunc && "per-client limits"))),
      timeline.renderChart(series, `${name}: ${formatInteger(admittedCount)} admitted, ${formatInteger(refusedCount)} ${shadow ? "would have been " : ""}refused`),
      h("p", formatValue(series.admitted)),
      h("p",
        h(refusedCount && !shadow ? "span.nonzero" : "span", formatValue(series.refused)),
        refusedCount > 0 && h("small", formatPercent(refusedCount, refusedCount + admittedCount)),
        unavailableCount > 0 && h("small", `${formatValue(series.unavailable)} with 503`)));
  };
  return [
    h("header.policy", h("h3", "Policies"), h("span"), h("small", "Admitted"), h("small", "Refused")),
    shownNames.length ? h("ul.rows", shownNames.map(renderRow)) : h("p.empty", "There are no policies."),
    names.length > shownNames.length && h("small.foot", `The ${shownNames.length} of ${formatInteger(names.length)} policies with the most refusals, and then the most requests.`),
  ];
}

const renderFileStatus = (file) => file && h("small.foot",
  `From ${file.path}, loaded ${new Date(file.loaded).toLocaleString()} · ${formatPlural(file.reloads, "reload")}`,
  file.failures > 0 && `, ${formatInteger(file.failures)} failed`);

function renderMostRefused(clients, lookUpClient, redraw) {
  // The tier is that of the client's latest refusal, so the lookup need not guess it.
  const renderRow = ({ key, policy, tier, reason, shadow, count }) => h("li", { "data-key": JSON.stringify([key, policy]) },
    h("p.spread", renderClientLink(key, () => lookUpClient(key, tier)), h("b", formatCount(count))),
    renderBar(shadow ? "warn" : "refused", count / clients[0].count),
    h("small", joinParts(policy, tier, reasonLabels[reason], shadow && "shadow")));
  const toggleExpanded = () => {
    isClientListExpanded = !isClientListExpanded;
    redraw();
  };
  return [
    renderHeading("Most refused", clients.length > collapsedClientCount &&
      h("button.small", { onclick: toggleExpanded }, isClientListExpanded ? "Show fewer" : `Show ${clients.length}`)),
    clients.length ? h("ol", clients.slice(0, isClientListExpanded ? undefined : collapsedClientCount).map(renderRow)) : h("p.empty", "No client was refused."),
  ];
}

function renderHistogram({ bounds, counts }) {
  const formatRange = (i) => (i < bounds.length ? `up to ${formatLatency(bounds[i])}` : `over ${formatLatency(bounds.at(-1))}`);
  const renderColumn = (count, i) => {
    const label = `${formatRange(i)}: ${formatPlural(count, "request")}, ${formatPercent(count, sum(counts))}`;
    return h("li", { title: label, "aria-label": label }, count > 0 && h("i", { style: `height: max(2px, ${(100 * count) / Math.max(...counts)}%)` }));
  };
  const renderTick = (bound, i) => i % 3 === 0 && h("span", { style: `left: ${(100 * (i + 1)) / counts.length}%` }, formatLatency(bound));
  return [
    renderHeading("Decision latency", h("small", "requests per bucket")),
    h("ol.histogram", counts.map(renderColumn)),
    h("p.ticks", { "aria-hidden": "true" }, bounds.map(renderTick)),
  ];
}
