// The clients that are near a policy's limit. A scan reads all its counters, so it runs only on request.

import { APIError, streamJSON } from "./api.js";
import { getById, h, renderBar, renderButton, renderClientLink, renderOptions, setChildren, showFieldError } from "./dom.js";
import { formatDuration, formatInteger, formatPercent, formatPlural, formatTime, joinParts } from "./format.js";

const maxRowCount = 100;

export class UsageView {
  form = getById("usage-form");
  output = getById("usage-result");

  constructor(lookUpClient) {
    this.lookUpClient = lookUpClient;
    this.form.onsubmit = (event) => {
      event.preventDefault();
      this.runScan();
    };
  }

  setPolicies(policies) {
    setChildren(this.form.elements.policy, renderOptions(policies.map(({ name }) => [name, name])));
  }

  async runScan() {
    this.controller?.abort();
    const controller = (this.controller = new AbortController());
    const showProgress = (counterCount) => setChildren(this.output, h("p.row.progress", { role: "status" },
      h("progress"), `Scanning: ${formatPlural(counterCount, "counter")} read`, renderButton("small", "Cancel", () => controller.abort())));
    showProgress(0);
    try {
      for await (const event of streamJSON("usage", { ...Object.fromEntries(new FormData(this.form)), size: maxRowCount }, controller.signal)) {
        if (event.error) throw new APIError(event.error);
        if (event.report) return this.showReport(event.report);
        showProgress(event.scanned);
      }
      throw new Error("the response ended before the scan finished");
    } catch (error) {
      if (controller !== this.controller) return;
      const control = this.form.elements[error.field];
      setChildren(this.output, controller.signal.aborted ? h("p.empty", "The scan was canceled.") : !control && h("p.banner.bad", { role: "alert" }, error.message));
      if (control) showFieldError(control, error.message);
    }
  }

  showReport({ policy, scanned, total, items }) {
    const renderRow = ({ key, used, limit, share, assumedTier, resetAfter }) => h("li.usage", { "data-key": key },
      renderClientLink(key, () => this.lookUpClient(key)),
      h("div",
        h("p.spread", h("span", h("b", formatInteger(used)), limit ? ` of ${formatInteger(limit)}` : " used"), limit && h("b", formatPercent(used, limit))),
        limit && renderBar(share >= 1 && !assumedTier ? "refused" : "", share)),
      h("small", joinParts(assumedTier && `if its tier is ${assumedTier}`, !limit && "limit unknown", resetAfter && `resets in ${formatDuration(resetAfter)}`)));
    setChildren(this.output,
      items.length ? h("ul.rows.scrolling", items.map(renderRow)) : h("p.empty", "No counter reaches the threshold."),
      h("small.foot", joinParts(
        `${formatInteger(total)} of ${formatPlural(scanned, "counter")} of ${policy}`,
        total > items.length && `the top ${items.length} are shown`,
        `scanned at ${formatTime(Date.now())}`)));
  }
}
