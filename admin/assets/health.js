// The state of Redis and of the policy file.

import { getById, h, renderBar, renderHeading, renderPill, setChildren } from "./dom.js";
import { formatBytes, formatCount, formatDuration, formatLatency, formatPercent, formatPlural, joinParts } from "./format.js";

const maxNamedPolicies = 12;
const isFailing = (node) => Boolean(node.error) || node.breakerOpen;
const isNearlyFull = ({ memory }) => memory?.max > 0 && memory.used / memory.max > 0.9;

const failureEffects = { closed: "Refused with 503", open: "Unlimited", local: "Limited per instance" };

// describeFailureModes says what each policy does without Redis. A shadow policy never refuses.
function describeFailureModes(policies) {
  const policiesByMode = Object.groupBy(policies.filter(({ shadow }) => !shadow), ({ onFailure }) => onFailure);
  return Object.entries(failureEffects).filter(([mode]) => policiesByMode[mode]).map(([mode, effect]) => {
    const names = policiesByMode[mode].map(({ name }) => name);
    return `\n${effect}: ${names.slice(0, maxNamedPolicies).join(", ")}${names.length > maxNamedPolicies ? ` and ${names.length - maxNamedPolicies} more` : ""}.`;
  }).join("");
}

// getHealth returns a status's alerts, and the tone and summary of the most important one.
export function getHealth({ redis, file, regions = [] }, policies) {
  const failingNodes = redis.filter(isFailing);
  const alerts = [
    failingNodes.length > 0 && {
      tone: "bad", summary: "Redis is failing", title: `Redis is failing at ${failingNodes.map(({ name }) => name).join(", ")}.`,
      text: `Bans and overrides stay active.${failingNodes.length < redis.length ? " For the keys stored there:" : ""}${describeFailureModes(policies)}`,
    },
    ...regions.filter(({ error }) => error).map(({ name, error }) => ({
      tone: "warn", summary: "Replication is failing", title: `Replication to region ${name} is failing.`, text: `Until it recovers, the regions limit independently.\n${error}`,
    })),
    ...redis.filter(isNearlyFull).map(({ name, memory }) => ({
      tone: "warn", summary: "Redis is nearly full", title: `Redis is nearly full at ${name}.`,
      text: memory.eviction === "noeviction" ? "At maxmemory it rejects writes, and the failure modes apply." : "At maxmemory it evicts keys, which resets their clients' usage.",
    })),
    file?.error && { tone: "warn", summary: "Policy file is invalid", title: "The policy file is invalid, and the previous policies stay active.", text: `\n${file.error}` },
  ].filter(Boolean);
  return { ...(alerts[0] ?? { tone: "good", summary: redis.length ? "Redis is up" : "Counting in memory" }), alerts };
}

export function showRedis({ redis, regions = [] }) {
  const renderMemory = (node) => {
    const { used, max, eviction } = node.memory;
    return [
      max > 0 && renderBar(isNearlyFull(node) ? "bad" : "", used / max),
      h("p.spread", h("span", h("b", formatBytes(used)), max > 0 ? ` of ${formatBytes(max)} · ${formatPercent(used, max)}` : " used, no limit"), h("small", eviction)),
    ];
  };
  const renderNode = (node) => h("li", { "data-key": node.name },
    h("p.spread", h("code", node.name),
      isFailing(node) ? renderPill("bad", node.breakerOpen ? "breaker open" : "down") : renderPill("good", `up · ${formatLatency(node.roundTrip)}`)),
    node.memory ? renderMemory(node) : h("small", node.error ?? "It does not report its memory usage."));
  const renderRegion = ({ name, lag, backlog, dropped, error }) => h("li", { "data-key": `region ${name}` },
    h("p.spread", h("span", "Region ", h("code", name)), error ? renderPill("bad", "failing") : renderPill("good", "replicating")),
    h("small", joinParts(
      `lag ${lag < 1 ? `${formatCount(lag * 1000)} ms` : formatDuration(lag)}`, `backlog ${formatPlural(backlog, "counter")}`, `${formatPlural(dropped, "unit")} dropped`)));
  setChildren(getById("redis"), renderHeading("Redis"), redis.length ? h("ul.rows", redis.map(renderNode), regions.map(renderRegion)) : h("p.empty", "This limiter counts in memory."));
}
