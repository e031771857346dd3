// The explorer page: a user's history, their recommendations, and the reasons for the selected item.

import { getElement, renderCode, setChildren, getJson, h, getItemKey, formatPercent, formatCount, postJson, formatShare, addAutocomplete } from "./common.js";
import { renderGraph } from "./graph.js";
import { showRules } from "./rules.js";

const COLOR_COUNT = 6, MAX_VISIBLE_RATINGS = 8, MAX_GRAPH_REASONS = 7;
const model = await getJson("model");
const targets = model.domains.filter((domain) => domain.target);
const state = {
  view: "lists",
  user: null,
  domain: targets[0],
  /** Oldest first within each domain. A rating may be flagged `added` or `removed`. */
  ratings: [],
  meanProbability: null,
  context: {},
  expandedDomains: new Set(),
  items: [],
  /** Each item's index before the last change to this user's ratings, context or filters. */
  previousRanks: null,
  selectedItemId: null,
};
let latestRequestId = 0;

const theme = {
  getDomainColor: (name) => `var(--domain-${model.domains.findIndex((domain) => domain.name === name) % COLOR_COUNT})`,
  getReasonColor: (reason) => (reason.ratings.length ? theme.getDomainColor(reason.ratings[0].domain) : "var(--general)"),
  getTitle: (item) => findRating(item)?.title ?? item.item_id,
};
const findRating = (item) => state.ratings.find((rating) => rating.domain === item.domain && rating.item_id === item.item_id);
const renderDot = (color) => h("i", { class: "dot", style: { background: color } });

function showNotice(text, isError = false) {
  Object.assign(getElement("notice"), { textContent: text, hidden: !text }).classList.toggle("error", isError);
}

function buildRequest() {
  const selectRatings = (predicate) => state.ratings.filter(predicate).map(({ domain, item_id, liked }) => ({ domain, item_id, liked }));
  const added = selectRatings((rating) => rating.added);
  const userOptions = state.user === null ? { history: added } : { user: state.user, adding: added, without: selectRatings((rating) => rating.removed) };
  const filters = { where: getElement("where").value.trim() || null, unexpected: getElement("unexpected").checked ? 0.3 : 0 };
  return { ...userOptions, ...filters, context: state.context, target: state.domain.name, n: Math.min(10, model.max_n), ratings: true, mean: true };
}

/** Fetch and render the list. With `compare`, mark the items whose rank has changed. */
async function refreshList(compare = true) {
  const requestId = ++latestRequestId;
  renderFrame();
  renderHistory();
  getElement("list").ariaBusy = "true";
  const result = await postJson("recommend", buildRequest()).catch((error) => ({ items: [], error: error.message }));
  if (requestId !== latestRequestId) return;
  state.previousRanks = compare && state.items.length ? new Map(state.items.map((item, index) => [item.item_id, index])) : null;
  state.items = result.items;
  state.meanProbability = result.mean_probability;
  if (!compare || !result.items.some((item) => item.item_id === state.selectedItemId)) state.selectedItemId = result.items[0]?.item_id;
  showNotice(result.error ?? result.warnings?.join(" ") ?? "", "error" in result);
  renderList();
  renderReasons();
  getElement("list").ariaBusy = "false";
}

async function selectUser(user) {
  const requestId = ++latestRequestId;
  try {
    const ratings = user === null ? [] : (await getJson("history", { user })).ratings;
    if (requestId !== latestRequestId) return;
    Object.assign(state, { user, ratings, expandedDomains: new Set() });
    getElement("user").value = user ?? "";
    await refreshList(false);
  } catch (error) {
    await selectUser(null);
    showNotice(error.message, true);
  }
}

function toggleRating(item) {
  const matches = state.ratings.filter((rating) => getItemKey(rating) === getItemKey(item));
  for (const rating of matches) rating.removed = !rating.removed;
  state.ratings = state.ratings.filter((rating) => !(rating.added && rating.removed));
  refreshList();
}

function addRating(item) {
  getElement("search").value = "";
  if (!findRating(item)) state.ratings.push({ ...item, liked: true, added: true });
  findRating(item).removed = false;
  refreshList();
}

function renderFrame() {
  for (const view of ["lists", "rules"]) {
    getElement(`${view}-view`).hidden = state.view !== view;
    getElement(`show-${view}`).ariaPressed = state.view === view;
  }
  getElement("known").ariaPressed = state.user !== null;
  getElement("new").ariaPressed = getElement("user-picker").hidden = state.user === null;
  for (const id of ["domains", "rule-domains"]) {
    setChildren(getElement(id), targets.map((domain) => {
      const onclick = () => {
        [state.domain, getElement("where").value] = [domain, ""];
        refreshList(false);
      };
      return h("button", { "aria-pressed": domain === state.domain, onclick }, renderDot(theme.getDomainColor(domain.name)), domain.name);
    }));
  }
  const example = state.domain.example_goal;
  getElement("where").placeholder = example ? `Filter, such as ${example}` : "Filter by a goal on the item I";
  const hashParameters = { ...(state.user !== null && { user: state.user }), domain: state.domain.name, view: state.view };
  history.replaceState(null, "", `#${new URLSearchParams(hashParameters)}`);
  if (state.view === "rules") showRules(state.domain.name).catch((error) => setChildren(getElement("rules"), h("p", { class: "empty" }, error.message)));
}

function renderRating(rating) {
  const toggleLiked = () => ((rating.liked = !rating.liked), refreshList());
  const mark = { class: `mark ${rating.liked ? "liked" : "low"}`, title: rating.liked ? "Liked" : "Not rated highly" };
  const action = rating.removed ? "Put back" : "Remove";
  return h("li", { class: rating.removed ? "removed" : rating.added ? "added" : null },
    h(rating.added ? "button" : "span", rating.added ? { ...mark, title: `${mark.title}; click to switch`, onclick: toggleLiked } : mark, rating.liked ? "♥" : "–"),
    h("span", { class: "title", title: rating.title }, rating.title),
    h("button", { class: "icon", title: action, "aria-label": `${action} ${rating.title}`, onclick: () => toggleRating(rating) }, rating.removed ? "↺" : "×"));
}

function renderHistory() {
  const groups = model.domains.map(({ name }) => {
    const ratings = state.ratings.filter((rating) => rating.domain === name).reverse();
    const visibleRatings = state.expandedDomains.has(name) ? ratings : ratings.filter((rating, index) => index < MAX_VISIBLE_RATINGS || rating.removed);
    const expandDomain = () => (state.expandedDomains.add(name), renderHistory());
    return ratings.length > 0 && h("section", { style: { "--own": theme.getDomainColor(name) } },
      h("h3", {}, name, h("span", {}, ratings.filter((rating) => !rating.removed).length)),
      h("ul", { class: "ratings" }, visibleRatings.map(renderRating)),
      visibleRatings.length < ratings.length && h("button", { class: "link", onclick: expandDomain }, `Show ${ratings.length - visibleRatings.length} older`));
  });
  setChildren(getElement("history"), state.ratings.length ? groups : h("p", { class: "empty" }, "No ratings yet. Add a title, and watch the list change."));
  getElement("reset").hidden = !state.ratings.some((rating) => rating.added || rating.removed);
}

function renderRankChange(item, index) {
  const previousIndex = state.previousRanks?.get(item.item_id);
  if (!state.previousRanks || previousIndex === index) return null;
  if (previousIndex === undefined) return h("span", { class: "tag fresh" }, "new");
  return h("span", { class: previousIndex > index ? "tag up" : "tag down" }, `${previousIndex > index ? "▲" : "▼"} ${Math.abs(previousIndex - index)}`);
}

function formatLift(item) {
  const lift = item.probability / state.meanProbability;
  return `${lift >= 10 ? Math.round(lift).toLocaleString("en") : +lift.toPrecision(2)}× the average`;
}

function renderItem(item, index) {
  const onclick = () => {
    state.selectedItemId = item.item_id;
    for (const [position, row] of [...getElement("list").querySelectorAll(".item")].entries()) row.ariaPressed = position === index;
    renderReasons();
  };
  const shares = item.reasons.filter((reason) => reason.share >= 0.005).map((reason) =>
    h("i", { title: `${formatShare(reason.share)}  ${reason.text}`, style: { flex: reason.share, background: theme.getReasonColor(reason) } }));
  return h("li", { "data-id": item.item_id },
    h("button", { class: "item", "aria-pressed": item.item_id === state.selectedItemId, onclick },
      h("span", { class: "rank" }, index + 1),
      h("span", { class: "name" }, h("b", { title: item.title }, item.title), renderRankChange(item, index), item.unexpected && h("span", { class: "tag" }, "surprise")),
      h("span", { class: "shares" }, shares),
      h("span", { class: "chance", title: `The chance that it is the next like: ${formatLift(item)}` }, formatPercent(item.probability)),
      h("span", { class: "first" }, item.reasons[0]?.text)));
}

function renderList() {
  const list = getElement("list"), tops = new Map([...list.children].map((row) => [row.dataset.id, row.offsetTop]));
  setChildren(list, state.items.length ? state.items.map(renderItem) : h("li", { class: "empty" }, "No item passes."));
  if (!state.previousRanks || matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  for (const row of list.children) {
    const from = tops.has(row.dataset.id) ? { translate: `0 ${tops.get(row.dataset.id) - row.offsetTop}px` } : { opacity: 0 };
    row.animate([{ ...from, offset: 0 }], { duration: 350, easing: "ease-out" });
  }
}

function renderReason(reason, index) {
  const setHighlight = (isOn) => getElement("why").querySelector(`[data-reason="${index}"]`)?.classList.toggle("lit", isOn);
  const isVeto = "factor" in reason;
  return h("details", { class: "reason", onmouseenter: () => setHighlight(true), onmouseleave: () => setHighlight(false) },
    h("summary", {},
      h("b", { style: { "--own": isVeto ? "var(--bad)" : theme.getReasonColor(reason) } }, isVeto ? `×${reason.factor.toFixed(2)}` : formatShare(reason.share)),
      h("span", {}, isVeto && "Against it: ", reason.text, ["own", "influence"].includes(reason.kind) && h("span", { class: "tag" }, reason.kind))),
    h("div", { class: "proof" },
      h("h4", {}, reason.instances > 1 ? `The strongest of ${reason.instances} instances` : "The rule"), renderCode(reason.rule),
      reason.facts.length > 0 && [h("h4", {}, formatCount(reason.facts.length, "fact")), reason.facts.map(renderCode)]));
}

function renderReasons() {
  const index = state.items.findIndex((item) => item.item_id === state.selectedItemId), item = state.items[index];
  if (!item) return setChildren(getElement("why"), h("p", { class: "empty" }, "An item's reasons appear here."));
  const rows = item.reasons.map(renderReason), graphReasons = item.reasons.filter((reason, position) => position < MAX_GRAPH_REASONS && reason.share >= 0.005);
  const weakerRows = rows.splice(graphReasons.length), weakerShare = item.reasons.slice(graphReasons.length).reduce((sum, reason) => sum + reason.share, 0);
  setChildren(getElement("why"),
    h("header", {},
      h("div", {}, h("h2", {}, "Why this one"), h("h1", {}, item.title)),
      h("div", { class: "figure" }, h("b", {}, formatPercent(item.probability)), formatLift(item))),
    graphReasons.length > 0 && h("figure", {},
      h("figcaption", {}, h("span", {}, "History"), h("span", {}, "Reasons"), h("span", {}, "Item")),
      renderGraph(graphReasons, index + 1, theme, toggleRating)),
    rows,
    item.vetoes.map((veto) => renderReason(veto, -1)),
    weakerRows.length > 0 && h("details", { class: "weaker" }, h("summary", {}, `${formatCount(weakerRows.length, "weaker reason")}, ${formatShare(weakerShare)} in all`), weakerRows));
}

function renderContextSelect([name, values]) {
  const onchange = ({ target }) => {
    if (target.selectedIndex) state.context[name] = values[target.selectedIndex - 1];
    else delete state.context[name];
    refreshList();
  };
  return h("label", {}, name, h("select", { onchange }, ["as recorded", ...values].map((value) => h("option", {}, value))));
}

async function selectDefaultUser() {
  return selectUser((await getJson("users", { n: 1 })).users[0]?.user_id ?? null);
}

function restoreFromHash() {
  const hashParameters = new URLSearchParams(location.hash.slice(1));
  state.domain = targets.find((domain) => domain.name === hashParameters.get("domain")) ?? targets[0];
  state.view = hashParameters.get("view") === "rules" ? "rules" : "lists";
  return hashParameters.has("user") ? selectUser(hashParameters.get("user")) : hashParameters.has("domain") ? selectUser(null) : selectDefaultUser();
}

addAutocomplete(getElement("user"), async (q) => (await getJson("users", { q, n: 8 })).users,
  (user) => [h("span", { class: "title" }, user.name), user.name !== user.user_id && h("small", {}, user.user_id)],
  (user) => (getElement("user").blur(), selectUser(user.user_id)));
addAutocomplete(getElement("search"), async (q) => (await getJson("items", { q, n: 9 })).items,
  (item) => [renderDot(theme.getDomainColor(item.domain)), h("span", { class: "title" }, item.title), h("small", {}, item.domain)], addRating);
for (const view of ["lists", "rules"]) getElement(`show-${view}`).onclick = () => ((state.view = view), renderFrame());
getElement("user").addEventListener("blur", () => (getElement("user").value = state.user ?? ""));
getElement("known").onclick = () => state.user === null && selectDefaultUser();
getElement("new").onclick = () => state.user !== null && selectUser(null);
getElement("reset").onclick = () => {
  state.ratings = state.ratings.filter((rating) => !rating.added).map((rating) => ({ ...rating, removed: false }));
  refreshList();
};
getElement("unexpected").onchange = getElement("where").onchange = () => refreshList();
getElement("where").oninput = () => getElement("where").value || refreshList();
getElement("surprise").hidden = model.domains.length < 2 || model.kind !== "rules";
getElement("version").textContent = `model ${model.version}${model.partial ? ", partial" : ""}`;
addEventListener("model-version", ({ detail }) => detail === model.version || (getElement("version").textContent = `model ${detail}`));
setChildren(getElement("context"), Object.entries(model.context).map(renderContextSelect));
setChildren(getElement("legend"), "Shares of the reasons, by what they read:",
  model.domains.map(({ name }) => h("span", {}, renderDot(theme.getDomainColor(name)), `${name} ratings`)), h("span", {}, renderDot("var(--general)"), "other"));
addEventListener("hashchange", restoreFromHash);
await restoreFromHash();
