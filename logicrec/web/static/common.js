// DOM and HTTP helpers. Elements are built from nodes and never from markup, so titles need no escaping.

const SVG_TAGS = new Set(["svg", "g", "path", "rect", "text", "title", "circle"]);

export const getElement = (id) => document.getElementById(id);

/** Create an HTML or SVG element, as in hyperscript. An attribute named `on...` adds an event listener. */
export function h(tag, { style, ...attributes } = {}, ...children) {
  const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const [name, value] of Object.entries(style ?? {})) node.style.setProperty(name, value);
  return setChildren(node, ...children);
}

export function setChildren(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

export const formatPercent = (value) => `${value >= 0.00995 || value === 0 ? (100 * value).toFixed(1) : +(100 * value).toPrecision(2)}%`;
export const formatShare = (value) => (value < 0.005 ? "<1%" : `${Math.round(100 * value)}%`);
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const getItemKey = (item) => JSON.stringify([item.domain, item.item_id]);

/** Return a `code` element for the rule `text`, with syntax highlighting. */
export function renderCode(text) {
  const tokens = text.split(/('(?:\\.|[^'\\])*'|\b[a-z]\w*(?=\()|\b[A-Z_]\w*|:-|\\\+)/);
  const classifyToken = (token) => (/^[a-z]/.test(token) ? "name" : /^[A-Z_]/.test(token) ? "variable" : token[0] === "'" ? "" : "sign");
  return h("code", {}, tokens.map((token, index) => (index % 2 ? h("span", { class: classifyToken(token) }, token) : token)));
}

let pendingTokenPrompt = null;

function promptForToken(wasRejected) {
  pendingTokenPrompt ??= new Promise((resolve) => {
    const input = h("input", { id: "token", type: "password", required: "", "aria-label": "Token" });
    const onsubmit = () => {
      sessionStorage.setItem("token", input.value.trim());
      dialog.remove();
      pendingTokenPrompt = null;
      resolve();
    };
    const hint = wasRejected ? "That was not the token. Try again." : "It is kept in this tab until you close it.";
    const form = h("form", { method: "dialog", onsubmit }, h("h2", {}, "This server needs its token"), h("p", {}, hint), input);
    const dialog = h("dialog", { class: "card", oncancel: (event) => event.preventDefault() }, form);
    input.pattern = "[ -~]+";
    form.append(h("button", { class: "primary" }, "Open"));
    document.body.append(dialog);
    dialog.showModal();
  });
  return pendingTokenPrompt;
}

/** Fetch `path`, with POST if there is a `body`. On status 401, prompt for the token and retry. */
export async function sendRequest(path, body) {
  for (;;) {
    const token = sessionStorage.getItem("token");
    const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...(body && { "Content-Type": "application/json" }) };
    const response = await fetch(path, { method: body ? "POST" : "GET", headers, body });
    if (response.status !== 401) return response;
    await promptForToken(token !== null);
  }
}

async function fetchJson(path, body) {
  const response = await sendRequest(path, body).catch(() => Promise.reject(new Error("The server does not answer.")));
  const result = await response.json().catch(() => ({ detail: `The server failed with status ${response.status}.` }));
  const version = response.headers.get("Model-Version");
  if (version) dispatchEvent(new CustomEvent("model-version", { detail: version }));
  if (!response.ok) throw new Error(result.detail);
  return result;
}

export const getJson = (path, parameters = {}) => fetchJson(`${path}?${new URLSearchParams(parameters)}`);
export const postJson = (path, body) => fetchJson(path, JSON.stringify(body));

/** Show the results of `search(text)` below `input`, drawn by `renderOption`, and call `onSelect` with the selected one. */
export function addAutocomplete(input, search, renderOption, onSelect) {
  const list = h("ul", { id: `${input.id}-options`, class: "options card", role: "listbox", hidden: "" });
  let matches = [], activeIndex = 0, latestSearchId = 0, pendingSearch = Promise.resolve();
  const closeList = () => {
    latestSearchId++;
    list.hidden = true;
    input.ariaExpanded = "false";
  };
  const selectOption = (option) => {
    closeList();
    onSelect(option);
  };
  const renderList = () => {
    const options = matches.map((option, index) => {
      const onmousedown = (event) => (event.preventDefault(), selectOption(option));
      return h("li", { id: `${list.id}-${index}`, role: "option", "aria-selected": index === activeIndex, onmousedown }, renderOption(option));
    });
    setChildren(list, options.length ? options : h("li", { class: "muted" }, "Nothing matches")).hidden = false;
    input.ariaExpanded = "true";
    input.setAttribute("aria-activedescendant", `${list.id}-${activeIndex}`);
  };
  const runSearch = async (text) => {
    const searchId = ++latestSearchId;
    const options = await search(text).catch(() => []);
    if (searchId !== latestSearchId) return;
    [matches, activeIndex] = [options, 0];
    renderList();
  };
  input.setAttribute("role", "combobox");
  input.setAttribute("aria-controls", list.id);
  input.after(list);
  input.addEventListener("input", () => (pendingSearch = runSearch(input.value)));
  input.addEventListener("focus", () => (input.select(), (pendingSearch = runSearch(""))));
  input.addEventListener("blur", closeList);
  input.addEventListener("keydown", async (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") closeList();
    if (step && matches.length) {
      event.preventDefault();
      activeIndex = (activeIndex + step + matches.length) % matches.length;
      renderList();
    }
    if (event.key === "Enter") {
      await pendingSearch;
      if (!list.hidden && matches[activeIndex]) selectOption(matches[activeIndex]);
    }
  });
}
