// The list of the fleet's instances, and the choice of whose traffic is shown.

import { getById, h, renderHeading, renderPill, setChildren } from "./dom.js";
import { formatCount, formatPlural, formatTime, joinParts } from "./format.js";

// selectInstance takes an instance's ID, or "" for the fleet.
export function showInstances(status, selectInstance) {
  const { instances, scope, instanceId, fleetError, redis } = status;
  const selected = instances.find(({ id }) => id === scope);
  const runningCount = instances.filter(({ state }) => state === "running").length;
  const localReason = fleetError ? "the other instances are not shown without Redis" : "it counts in memory, so there is no fleet";
  const [title, description] = scope === "fleet"
    ? ["Fleet", `${formatPlural(runningCount, "instance")} running`]
    : selected ? ["One instance", `only ${selected.name} (${scope})`] : ["This instance", `only ${status.instance}: ${localReason}`];
  setChildren(getById("scope-title"), title);
  setChildren(getById("scope"), description, selected && [" · ", h("button.link.underlined", { onclick: () => selectInstance("") }, "show the fleet")]);

  const instancesByName = Map.groupBy(instances, ({ name }) => name);
  const renderRow = ({ id, name, state, lastReport, admitted, refused, unavailable }) => h("li", { "data-key": id },
    h("p.spread",
      h("button.link", { "aria-pressed": String(id === scope), onclick: () => selectInstance(id === scope ? "" : id) }, h("code", name || id)),
      renderPill({ running: "good", unresponsive: "warn" }[state] ?? "", state === "running" ? state : `${state} since ${formatTime(lastReport)}`)),
    h("small", joinParts(
      formatPlural(admitted + refused, "request"), `${formatCount(refused - unavailable)} with 429`, unavailable && `${formatCount(unavailable)} with 503`,
      id === instanceId && "serves this page", instancesByName.get(name).length > 1 && `ID ${id}`)));
  setChildren(getById("instances"),
    renderHeading("Instances", instances.length > 0 && h("small", "select one to see its traffic")),
    instances.length ? h("ul.rows.scrolling", instances.map(renderRow)) : h("p.empty", fleetError ?? (redis.length ? "No instance has reported yet." : "Without Redis there is only this one.")));
}
