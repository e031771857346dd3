// The table of a model's rules.

import { getElement, renderCode, setChildren, getJson, h, formatPercent } from "./common.js";

const SORT_KEYS = {
  weight: (rule) => -(rule.weight ?? 1),
  crossing: (rule) => -(rule.weight ?? 1),
  lift: (rule) => -(rule.lift ?? 0),
  number: (rule) => rule.number,
};
const COLUMNS = {
  Weight: "Its part in the probabilities of the best candidates. Rules for users who are new to the domain add up separately",
  Lift: "How many times likelier an item is to be the next like when the rule fires",
  Support: "The held-out likes for which it fired",
};

function renderRule(rule, maxWeight) {
  const tags = [rule.crosses_domains && "across domains", rule.is_veto && "veto", rule.is_own && "own rule", rule.is_off && "switched off"];
  const support = rule.support?.toLocaleString("en") ?? (rule.weight == null ? "" : "few");
  const meter = h("span", { class: "meter" }, h("i", { style: { width: `${(100 * rule.weight) / maxWeight}%` } }));
  return h("details", { class: "rule" },
    h("summary", {},
      h("span", { class: "muted" }, rule.number),
      h("span", {}, renderCode(rule.outline), tags.map((tag) => tag && h("span", { class: "tag" }, tag))),
      h("span", { class: "weight" }, rule.weight != null && [meter, rule.weight < 0.0005 ? "0.0%" : formatPercent(rule.weight)]),
      h("span", {}, rule.lift == null ? "" : `${rule.lift.toFixed(1)}×`),
      h("span", {}, support)),
    h("p", {}, renderCode(rule.rule)),
    h("dl", {}, Object.entries(rule.definitions).map(([name, meaning]) => [h("dt", {}, h("code", {}, name)), h("dd", {}, meaning)])));
}

export async function showRules(target) {
  const { rules } = await getJson("rules", { target });
  const renderTable = () => {
    const order = getElement("rule-order").value, words = getElement("rule-search").value.toLowerCase().split(/\s+/);
    const matchingRules = rules
      .filter((rule) => words.every((word) => rule.rule.toLowerCase().includes(word)) && (order !== "crossing" || rule.crosses_domains))
      .sort((a, b) => SORT_KEYS[order](a) - SORT_KEYS[order](b));
    const maxWeight = Math.max(1e-9, ...rules.map((rule) => rule.weight ?? 0));
    const heading = h("div", { class: "heading" }, h("span", {}, "No."), h("span", {}, "Rule"),
      Object.entries(COLUMNS).map(([name, title]) => h("span", { title }, name)));
    const emptyMessage = h("p", { class: "empty" }, rules.length ? "No rule matches." : "This model has no rules.");
    setChildren(getElement("rules"), matchingRules.length ? [heading, matchingRules.map((rule) => renderRule(rule, maxWeight))] : emptyMessage);
  };
  getElement("rule-order").onchange = getElement("rule-search").oninput = renderTable;
  renderTable();
}
