// The list of bans or of overrides.

import { getJSON } from "./api.js";
import { getById, h, renderButton, renderClientLink, renderPill, setChildren } from "./dom.js";
import { formatExpiry, formatInteger, joinParts } from "./format.js";

const pageSize = 10;
const filterDelayMillis = 200;

export class RuleList {
  cursors = [""];

  // name is that of the card and of the endpoint.
  constructor({ name, removeLabel, removeRule, editRule, lookUpClient }) {
    Object.assign(this, { name, removeLabel, removeRule, editRule, lookUpClient });
    this.card = getById(name);
    this.filterInput = this.card.querySelector("input");
    this.filterInput.oninput = () => {
      clearTimeout(this.filterTimer);
      this.filterTimer = setTimeout(() => this.goToPage([""]), filterDelayMillis);
    };
  }

  async refresh() {
    const query = (this.latestQuery = { after: this.cursors.at(-1), filter: this.filterInput.value.trim(), size: pageSize });
    const page = await getJSON(this.name, query);
    if (query !== this.latestQuery) return;
    if (!page.items.length && query.after) return this.goToPage(this.cursors.slice(0, -1));
    this.items = page.items;
    const emptyReason = page.stale ? "are known to this instance" : query.filter ? "match the filter" : "are active";
    setChildren(this.card.querySelector(".total"),
      page.stale && renderPill("warn", "last known state"),
      h("small", `${formatInteger(page.total)} ${query.filter ? "matching" : "active"}`));
    setChildren(this.card.querySelector(".items"),
      page.items.length ? h("ul.rows", page.items.map((rule) => this.renderRow(rule))) : h("p.empty", `No ${this.name} ${emptyReason}.`),
      h(query.after || page.next ? "div.row.foot" : "div",
        query.after && renderButton("small", "Previous", () => this.goToPage(this.cursors.slice(0, -1))),
        page.next && renderButton("small", "Next", () => this.goToPage([...this.cursors, page.next]))));
  }

  goToPage(cursors) {
    this.cursors = cursors;
    return this.refresh();
  }

  // revealRule filters the list by the rule's key if the rule is not on the current page.
  async revealRule({ key, policy }) {
    await this.refresh();
    if (this.items?.some((rule) => rule.key === key && rule.policy === policy)) return;
    this.filterInput.value = key;
    await this.goToPage([""]);
  }

  renderRow(rule) {
    const { key, policy, limit, tier, until, note, automatic, warning } = rule;
    return h("li.rule", { "data-key": JSON.stringify([key, policy, automatic]) },
      h("div",
        h("p.row", renderClientLink(key, () => this.lookUpClient(key)), automatic && renderPill("", "automatic")),
        h("small", joinParts(limit, tier && `tier ${tier}`, policy ?? "all policies", formatExpiry(until))),
        note && h("small", h("q", h("bdi", note))),
        warning && h("small.warning", warning)),
      !automatic && renderButton("small", "Edit", () => this.editRule(rule), `Edit ${key}`),
      renderButton("small", this.removeLabel, () => this.removeRule(rule), `${this.removeLabel} ${key}`));
  }
}
