// The dialogs that make changes. Each names its client, since the lists may move under the pointer.

import { postJSON } from "./api.js";
import { getById, h, renderButton, renderOptions, setChildren, showFieldError } from "./dom.js";
import { getSecondsUntil } from "./format.js";

// A policy's name has no control character, so this value of a <select> cannot collide with one.
const allPolicies = "\tall";
const changeTimeoutMillis = 5 * 60_000;
const toastMillis = 8000;

export const listTiers = (policies) => [...new Set(policies.flatMap((policy) => Object.keys(policy.tiers ?? {})))].sort();

const formatScope = (policy) => (policy ? `under ${policy}` : "under all policies");

function renderField(title, control, hint) {
  const errorID = `${control.name}-error`;
  control.setAttribute("aria-errormessage", errorID);
  return h("label", title, control, h("small.error", { id: errorID, role: "alert" }), hint && h("small", hint));
}

const renderInput = (name, value, placeholder) => h("input", { name, value, placeholder, autocomplete: "off", spellcheck: "false" });

// formatDurationInput returns the time left of a stored rule as the API reads it, rounded up to minutes.
function formatDurationInput(until) {
  const minutes = Math.max(Math.ceil(getSecondsUntil(until) / 60), 1);
  return [[Math.floor(minutes / 1440), "d"], [Math.floor(minutes / 60) % 24, "h"], [minutes % 60, "m"]].filter(([count]) => count).flat().join("");
}

// renderRuleFields fills the fields from rule if it is a stored one, which has a kind.
const renderRuleFields = ({ kind, until, note }) => [
  renderField("Duration", renderInput("for", kind ? until && formatDurationInput(until) : "1h", "permanent"), "Such as 15m or 1d12h. Empty means permanent."),
  renderField("Note", renderInput("note", note, "The reason, for the next operator")),
];

const renderReport = ({ summary, details = [], warnings = [] }) => [
  h("p", summary),
  details.length > 0 && h("ul.details", details.map((detail) => h("li", detail))),
  warnings.map((warning) => h("p.banner.warn", warning)),
];

export class Changes {
  dialog = getById("dialog");

  // onChange is called with each confirmed change, and without one after an unconfirmed change.
  constructor(getPolicies, onChange) {
    this.getPolicies = getPolicies;
    this.onChange = onChange;
  }

  // renderPolicyField requires a choice if selectedValue is undefined.
  renderPolicyField(selectedValue) {
    const options = [[allPolicies, "All policies"], ...this.getPolicies().map(({ name }) => [name, name])];
    if (selectedValue === undefined) options.unshift(["", "Select…"]);
    return renderField("Policy", h("select", { name: "policy", required: true }, renderOptions(options, selectedValue)));
  }

  // The policy is part of a stored rule's identity, so an edit cannot change it.
  renderRuleScope({ kind, policy }) {
    return kind
      ? h("p", `Applies ${formatScope(policy)}.`, h("input", { type: "hidden", name: "policy", value: policy ?? allPolicies }))
      : this.renderPolicyField(policy ?? allPolicies);
  }

  setBan(rule) {
    this.openForm({
      action: "ban", verb: rule.kind ? "Save ban" : "Ban", key: rule.key, isDangerous: true, isEdit: Boolean(rule.kind), hasPreview: true,
      fields: [this.renderRuleScope(rule), renderRuleFields(rule)],
      toRequest: ({ allPolicies, ...values }, isConfirmed) => ({ ...values, force: isConfirmed }),
    });
  }

  setOverride(rule) {
    const effect = rule.tier ? `tier ${rule.tier}` : "limit";
    const limitField = renderField("Limit", renderInput("limit", rule.limit), "Such as 5000/h, or token-bucket 1000/1h burst 50");
    limitField.hidden = effect !== "limit";
    const tiers = new Set([...listTiers(this.getPolicies()), rule.tier].filter(Boolean));
    const effects = [["limit", "Custom limit"], ["unlimited", "Unlimited"], ...[...tiers].map((tier) => [`tier ${tier}`, `Tier ${tier}`])];
    const onchange = (event) => (limitField.hidden = event.target.value !== "limit");
    this.openForm({
      action: "override", verb: rule.kind ? "Save override" : "Override", key: rule.key, isEdit: Boolean(rule.kind), hasPreview: true,
      fields: [this.renderRuleScope(rule), renderField("Effect", h("select", { name: "tier", onchange }, renderOptions(effects, effect))), limitField, renderRuleFields(rule)],
      toRequest: ({ tier: choice, limit, ...values }, isConfirmed) => ({
        ...values, force: isConfirmed,
        ...(choice.startsWith("tier ") ? { tier: choice.slice("tier ".length) } : { limit: choice === "limit" ? limit : choice }),
      }),
    });
  }

  resetClient(key) {
    this.openForm({
      action: "reset", verb: "Reset", key, hasPreview: true,
      fields: [h("p", "Erases the usage of every counter that contains this key. Bans remain."), this.renderPolicyField()],
    });
  }

  resetCounter({ key, policy, used }) {
    this.openForm({ action: "reset", verb: "Reset", key, fields: [h("p", `Erases the ${used} used ${formatScope(policy)}. Bans remain.`)], toRequest: () => ({ policy }) });
  }

  removeBan({ key, policy }) {
    const fields = [h("p", policy ? `Its ban ${formatScope(policy)} ends now.` : "All its bans end now.")];
    this.openForm({ action: "unban", verb: "Unban", key, fields, toRequest: () => ({ policy }) });
  }

  removeOverride({ key, policy }) {
    const fields = [h("p", `It returns to its usual limit ${formatScope(policy)}.`)];
    this.openForm({ action: "remove-override", verb: "Remove override", key, fields, toRequest: () => ({ policy }) });
  }

  // openForm shows a dialog that posts to the endpoint action. With hasPreview it sends a dry run
  // first, and asks for confirmation if that reports a warning or something that would be lost.
  openForm({ action, verb, key, fields, isDangerous, isEdit, hasPreview, toRequest = (values) => values }) {
    const output = h("div.output", { role: "alert" });
    const submitButton = h(isDangerous ? "button.primary.danger" : "button.primary", { autofocus: fields.length === 1 }, verb);
    let isConfirmed = false;
    const oninput = () => {
      isConfirmed = false;
      setChildren(output);
      updateButton(form.ariaBusy === "true");
    };
    const updateButton = (isBusy) => {
      form.ariaBusy = submitButton.ariaDisabled = String(isBusy);
      setChildren(submitButton, isBusy ? "Sending…" : isConfirmed ? `Confirm ${verb.toLowerCase()}` : verb);
    };
    const onsubmit = async (event) => {
      event.preventDefault();
      if (form.ariaBusy === "true") return;
      const { policy, ...values } = Object.fromEntries(new FormData(form));
      const request = { client: key, ...toRequest({ ...values, ...(policy === allPolicies ? { allPolicies: true } : { policy }) }, isConfirmed) };
      const send = (dryRun) => postJSON(action, { ...request, dryRun }, { signal: AbortSignal.timeout(changeTimeoutMillis) });
      let isWriteSent = false;
      updateButton(true);
      try {
        const preview = hasPreview && !isConfirmed ? await send(true) : {};
        if (!form.isConnected || !this.dialog.open) return; // canceled during the dry run
        if (preview.warnings || (preview.details && !isEdit)) {
          isConfirmed = true;
          setChildren(output, renderReport(preview));
          return;
        }
        isWriteSent = true;
        this.showResult(verb, await send());
      } catch (error) {
        this.showError(form, output, error, isWriteSent);
      } finally {
        updateButton(false);
      }
    };
    const form = h("form", { onsubmit, oninput },
      h("div", h("h2", { id: "dialog-title" }, verb), h("code", key)),
      fields, output,
      h("div.row", renderButton("", "Cancel", () => this.dialog.close()), submitButton));
    this.showDialog(form);
  }

  showDialog(content) {
    this.dialog.close(); // so that showModal moves the focus into the new content
    this.dialog.replaceChildren(content);
    this.dialog.showModal();
  }

  showError(form, output, error, isWriteSent) {
    // Without a reply from the API, the outcome of a write is unknown too.
    const isUnconfirmed = error.unconfirmed || (isWriteSent && error.status === undefined);
    const title = isUnconfirmed ? "Not confirmed: the change may have been applied." : "Nothing was changed.";
    const control = form.elements[error.field];
    if (!form.isConnected || !this.dialog.open) showToast(`${title} ${error.message}`);
    else if (control?.checkVisibility()) showFieldError(control, error.message);
    else setChildren(output, h(isUnconfirmed ? "p.banner.warn" : "p.banner.bad", h("b", title), ` ${error.message}`));
    if (isUnconfirmed) this.onChange();
  }

  showResult(title, change) {
    const { key, summary, details = [], warnings, fullCounters = [] } = change;
    this.onChange(change);
    if (details.length <= 1 && !warnings && !change.remainingRules && !fullCounters.length) {
      this.dialog.close();
      showToast([summary, ...details].join(" "));
      return;
    }
    // A reset of several parts would keep the counter of one part, so each counter then has its own button.
    const renderResetButtons = () => {
      if (fullCounters.length === 1) return renderButton("", "Reset the counter", () => this.resetCounter(fullCounters[0]));
      if (key.includes(" + ")) return fullCounters.map((counter) => renderButton("", `Reset under ${counter.policy}`, () => this.resetCounter(counter)));
      return fullCounters.length > 0 && renderButton("", "Reset…", () => this.resetClient(key));
    };
    this.showDialog(h("form", { method: "dialog" },
      h("h2", { id: "dialog-title" }, `${title}: done`),
      h("div.output", renderReport(change)),
      h("div.row", renderResetButtons(), h("button.primary", { autofocus: true }, "Close"))));
  }
}

let toastTimer;

function showToast(text) {
  setChildren(getById("toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setChildren(getById("toast")), toastMillis);
}
