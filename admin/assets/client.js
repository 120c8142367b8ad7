// The panel of the client that was looked up.

import { postJSON } from "./api.js";
import { listTiers } from "./changes.js";
import { getById, h, renderBar, renderButton, renderOptions, renderPill, setChildren } from "./dom.js";
import { formatDuration, formatExpiry, formatInteger, formatPlural, joinParts, reasonLabels } from "./format.js";

const collapsedRowCount = 4;
// A lookup scans Redis, so automatic refreshes take at most this share of the time.
const maxRefreshDutyCycle = 0.05;

const getRowID = ({ policy, key }) => JSON.stringify([policy, key]);
const isNotable = (status) => status.used > 0 || status.ban || status.override || status.allowed === false;

export class ClientPanel {
  panel = getById("client-panel");
  query = null;

  constructor(getPolicies, changes) {
    this.getPolicies = getPolicies;
    this.changes = changes;
    this.panel.onkeydown = (event) => {
      if (event.key === "Escape") this.close();
    };
  }

  // open rejects if client is not a valid key. After any other error the panel opens, and retries.
  async open(client, tier = "") {
    const query = (this.query = { client, tier: !tier || listTiers(this.getPolicies()).includes(tier) ? tier : "default" });
    this.opener = document.activeElement;
    this.visibleRowIDs = new Set();
    this.panel.hidden = true;
    setChildren(this.panel);
    await this.refresh();
    if (query !== this.query) return;
    this.panel.focus();
    this.panel.scrollIntoView({ block: "nearest" });
  }

  close() {
    this.query = null;
    this.panel.hidden = true;
    this.opener?.focus();
  }

  async refreshIfDue() {
    if (this.query?.nextRefreshTime <= Date.now()) await this.refresh();
  }

  async refresh() {
    const { query } = this;
    if (!query) return;
    const startTime = Date.now();
    const sequence = (query.sequence = (query.sequence ?? 0) + 1);
    const reply = await postJSON("lookup", { client: query.key ?? query.client, tier: query.tier }).catch((error) => ({ error }));
    if (query !== this.query || (sequence !== query.sequence && query.key)) return;
    if (reply.error?.field === "client") {
      this.query = null;
      throw reply.error;
    }
    if (reply.error) {
      query.nextRefreshTime = 0;
      setChildren(this.panel, this.renderHeader(query.key), h("p.banner.bad", { role: "alert" }, h("b", "The lookup failed, and will be retried."), ` ${reply.error.message}`));
    } else {
      query.key = reply.key;
      query.nextRefreshTime = startTime + Math.min((Date.now() - startTime) / maxRefreshDutyCycle, 60_000);
      this.showLookup(reply);
    }
    this.panel.hidden = false;
  }

  showLookup(reply) {
    const { key, standings: statuses, warnings = [] } = reply;
    // A row stays visible once shown, so that a reset does not remove it.
    const revealRows = (rows) => rows.forEach((status) => this.visibleRowIDs.add(status.policy));
    revealRows(statuses.filter(isNotable));
    if (!this.visibleRowIDs.size) revealRows(statuses.toSorted((a, b) => !a.key - !b.key).slice(0, collapsedRowCount));
    const visible = statuses.filter((status) => this.visibleRowIDs.has(status.policy));
    const expandRows = () => {
      revealRows(statuses);
      this.showLookup(reply);
      this.panel.focus();
    };
    setChildren(this.panel,
      this.renderHeader(key),
      warnings.map((warning) => h("p.banner.warn", warning)),
      h("ul.rows", visible.map((status) => this.renderRow(key, status))),
      visible.length < statuses.length && renderButton("small.foot", `Show ${formatPlural(statuses.length - visible.length, "unused policy", "unused policies")}`, expandRows));
  }

  renderHeader(key) {
    const tiers = listTiers(this.getPolicies());
    const onchange = (event) => {
      this.query.tier = event.target.value;
      this.refresh();
    };
    const tierOptions = [...new Set(["", "default", ...tiers])].map((tier) => [tier, `Tier: ${tier || "unknown"}`]);
    return h("header", { "data-key": key },
      h("div", h("h2", key ? h("code", key) : "Client"), key && h("small", "Every counter that contains this key, across the fleet")),
      key && h("div.row",
        tiers.length > 0 && h("select", { "aria-label": "The client's tier", onchange }, renderOptions(tierOptions, this.query.tier)),
        renderButton("", "Reset…", () => this.changes.resetClient(key)),
        renderButton("danger", "Ban", () => this.changes.setBan({ key }))),
      renderButton("", "Close", () => this.close()));
  }

  renderRow(clientKey, status) {
    const { changes } = this;
    const { policy, key, countsBy, used, ban, override } = status;
    const renderAction = (text, onclick) => renderButton("small", text, onclick, `${text} under ${policy}`);
    // A rule for several parts matches only if they are the policy's whole key, in its order.
    const overrideKey = clientKey.includes(" + ") ? (key ?? clientKey) : clientKey;
    const renderRule = (label, rule) => h("small", joinParts(label, rule.key !== clientKey && `on ${rule.key}`, formatExpiry(rule.until), rule.note));
    return h("li.status", { "data-key": getRowID(status) },
      h("div", h("b", policy), key && key !== clientKey && h("code", key), h("small", `counts by ${countsBy}`)),
      h("div.decisions",
        renderDecisions(status),
        ban && renderRule(ban.automatic ? "Automatic ban" : "Ban", ban),
        override && renderRule(override.tier ? `Override to tier ${override.tier}` : joinParts("Override", override.limit), override)),
      h("div.row",
        ban && renderAction("Unban", () => changes.removeBan(ban)),
        used > 0 && renderAction("Reset", () => changes.resetCounter(status)),
        override
          ? renderAction("Remove override", () => changes.removeOverride(override))
          : renderAction("Override", () => changes.setOverride({ key: overrideKey, policy, limit: status.inForce }))));
  }
}

// renderDecisions shows a decision only for a key and a limit that are known to apply.
function renderDecisions(status) {
  if (status.inForce) return renderDecision(status);
  const note = status.limitFunc ? "The service may set another limit for this client." : "Only the client's requests tell its tier.";
  if (status.tiers) return [status.tiers.map(renderDecision), h("small", note)];
  return h("div.decision",
    status.key ? h("div", h("p", h("b", formatInteger(status.used)), " used"), h("small", "The service sets the limit for each request.")) : h("small", "No counter contains this key."),
    status.ban && h("p", renderPill("bad", "banned")));
}

function renderDecision({ tier, inForce, used, limit, remaining, allowed, reason, resetAfter, retryAfter, shadow }) {
  // Under an assumed tier the decision is hypothetical, so it has no color.
  const label = allowed ? "allowed" : joinParts(reasonLabels[reason], shadow && "shadow");
  const timing = allowed ? resetAfter > 0 && `fully reset in ${formatDuration(resetAfter)}` : reason !== "banned" && retryAfter > 0 && `retry in ${formatDuration(retryAfter)}`;
  const isHypothetical = tier !== undefined && reason !== "banned";
  return h("div.decision", { "data-key": tier },
    inForce === "unlimited"
      ? h("p", tier !== undefined && `If ${tier || "no tier"}: `, "unlimited")
      : h("div",
        h("p", tier !== undefined && `If ${tier || "no tier"}: `, h("b", formatInteger(used)), ` of ${formatInteger(limit)} used · ${formatInteger(remaining)} remaining`),
        renderBar(allowed ? "" : isHypothetical ? "neutral" : "refused", limit ? used / limit : 1),
        h("small", inForce)),
    h("p.row", isHypothetical ? h("small", allowed ? "would be allowed" : "would be refused") : renderPill(allowed ? "good" : shadow ? "warn" : "bad", label), timing && h("small", timing)));
}
