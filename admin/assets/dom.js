// Elements are built with the DOM API and never parsed from HTML, so a client's text cannot become markup.

export const getById = (id) => document.getElementById(id);

const svgTags = new Set(["svg", "path", "line", "rect"]);
const handlerNames = ["onclick", "onchange", "oninput", "onsubmit", "onkeydown", "onblur", "onpointermove", "onpointerleave"];
const flattenChildren = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// h("p.one.two", {attribute: value}, ...children) creates an element, as in hyperscript. The attributes are optional.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (handlerNames.includes(name)) element[name] = value;
    else if (value !== false && value !== undefined) setAttribute(element, name, value === true ? "" : value);
  }
  element.classList.add(...classes.filter(Boolean));
  element.append(...flattenChildren(children));
  return element;
}

// The content security policy forbids the style attribute, and allows the style object.
function setAttribute(element, name, value) {
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

// setChildren reconciles parent's children. It reuses existing nodes, which preserves the focus, a
// selection and a click in progress. A node with a data-key is reused only for the same key.
export function setChildren(parent, ...children) {
  const unusedNodes = Map.groupBy(parent.childNodes, getIdentity);
  const nodes = flattenChildren(children).map((child) => {
    const newNode = child instanceof Node ? child : new Text(child);
    const oldNode = unusedNodes.get(getIdentity(newNode))?.shift();
    return oldNode ? updateNode(oldNode, newNode) : newNode;
  });
  for (const node of [...unusedNodes.values()].flat()) {
    if (node.contains(document.activeElement)) parent.closest(".card")?.focus({ preventScroll: true });
    node.remove();
  }
  nodes.forEach((node, i) => {
    // Moving the focused node would blur it, so the nodes before it move instead.
    if (node.contains(document.activeElement)) while (parent.childNodes[i] !== node) parent.append(parent.childNodes[i]);
    else if (parent.childNodes[i] !== node) parent.insertBefore(node, parent.childNodes[i] ?? null);
  });
}

const getIdentity = (node) => `${node.nodeName} ${node.dataset?.key}`;

function updateNode(oldNode, newNode) {
  if (oldNode instanceof Text) {
    if (oldNode.data !== newNode.data) oldNode.data = newNode.data;
    return oldNode;
  }
  for (const name of oldNode.getAttributeNames()) if (!newNode.hasAttribute(name)) oldNode.removeAttribute(name);
  for (const { name, value } of newNode.attributes) if (oldNode.getAttribute(name) !== value) setAttribute(oldNode, name, value);
  for (const name of handlerNames) oldNode[name] = newNode[name];
  setChildren(oldNode, ...newNode.childNodes);
  return oldNode;
}

// showFieldError shows message in the element that describes control, until the next input in its form.
export function showFieldError(control, message) {
  const output = getById(control.getAttribute("aria-errormessage"));
  const clearError = () => {
    control.removeAttribute("aria-invalid");
    setChildren(output);
  };
  setChildren(output, message);
  control.setAttribute("aria-invalid", "true");
  control.focus();
  for (const type of ["input", "submit"]) control.form.addEventListener(type, clearError, { once: true });
}

export const renderHeading = (title, ...aside) => h("header", h("h3", title), aside);
export const renderPill = (tone, text) => h(`span.pill.${tone}`, text);
export const renderBar = (tone, share) => h(`div.bar.${tone}`, h("i", { style: `width: ${Math.min(share, 1) * 100}%` }));
export const renderButton = (classes, text, onclick, label) => h(`button.${classes}`, { type: "button", "data-key": text, "aria-label": label, onclick }, text);
export const renderClientLink = (key, onclick) => h("button.link", { type: "button", onclick }, h("code", key));
export const renderOptions = (options, selectedValue) => options.map(([value, text]) => h("option", { value, "data-key": value, selected: value === selectedValue }, text));
