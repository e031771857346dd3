// A Sankey diagram from the history, through the reasons, to the item. A band's width is its share of the probability.

import { h, getItemKey, formatShare } from "./common.js";

const WIDTH = 480, FLOW_HEIGHT = 130, ROW_HEIGHT = 23, GAP = 5, NODE_WIDTH = 7, MAX_SOURCES = 7;
const SOURCE_X = 186, REASON_X = 322, ITEM_X = 440;
const LABELS_BY_KIND = { popularity: "What others like", neural: "The neural model" };

const truncateLabel = (text) => ([...text].length > 27 ? `${[...text].slice(0, 26).join("").trimEnd()}…` : text);

function computeFlows(reasons, theme) {
  const sources = new Map(), flows = [];
  for (const reason of reasons) {
    const label = LABELS_BY_KIND[reason.kind] ?? "Other facts";
    const ratings = reason.ratings.map((rating) => ({ ...rating, key: getItemKey(rating), label: theme.getTitle(rating), color: theme.getDomainColor(rating.domain) }));
    for (const source of ratings.length ? ratings : [{ key: label, label, part: 1, color: theme.getReasonColor(reason), isGeneral: true }]) {
      if (!sources.has(source.key)) sources.set(source.key, { ...source, weight: 0 });
      sources.get(source.key).weight += source.part * reason.share;
      flows.push({ source: sources.get(source.key), reason, weight: source.part * reason.share });
    }
  }
  const ranked = [...sources.values()].sort((a, b) => b.weight - a.weight);
  if (ranked.length <= MAX_SOURCES) return [ranked, flows];
  const rest = ranked.splice(MAX_SOURCES - 1);
  const others = { label: `${rest.length} more`, color: "var(--general)", isGeneral: true };
  others.weight = rest.reduce((sum, source) => sum + source.weight, 0);
  const merged = reasons.map((reason) => {
    const mergedFlows = flows.filter((flow) => flow.reason === reason && rest.includes(flow.source));
    return { source: others, reason, weight: mergedFlows.reduce((sum, flow) => sum + flow.weight, 0) };
  });
  return [[...ranked, others], [...flows.filter((flow) => !rest.includes(flow.source)), ...merged.filter((flow) => flow.weight)]];
}

const getSlotHeight = (weight) => Math.max(ROW_HEIGHT, weight * FLOW_HEIGHT + GAP);
const getColumnHeight = (weights) => weights.reduce((sum, weight) => sum + getSlotHeight(weight), 0);

/** Return the top coordinate of each node in a column that is centred in `height`. */
function stackNodes(weights, height) {
  let y = (height - getColumnHeight(weights)) / 2;
  return weights.map((weight) => (y += getSlotHeight(weight)) - (getSlotHeight(weight) + weight * FLOW_HEIGHT) / 2);
}

function renderBand(x0, y0, x1, y1, weight, color) {
  const middle = (x0 + x1) / 2, size = Math.max(1, weight * FLOW_HEIGHT);
  const d = `M${x0},${y0}C${middle},${y0} ${middle},${y1} ${x1},${y1}v${size}C${middle},${y1 + size} ${middle},${y0 + size} ${x0},${y0 + size}z`;
  return h("path", { class: "band", d, style: { fill: color } });
}

const renderNode = (x, y, weight, color) => h("rect", { x, y, width: NODE_WIDTH, height: Math.max(2, weight * FLOW_HEIGHT), rx: 1.5, style: { fill: color } });

/** Return the diagram as SVG. `theme` supplies titles and colors, and `onRemove` is called with a clicked rating. */
export function renderGraph(reasons, rank, theme, onRemove) {
  const [sources, flows] = computeFlows(reasons, theme);
  const weights = [sources.map((source) => source.weight), reasons.map((reason) => reason.share)];
  const height = Math.max(...weights.map(getColumnHeight), FLOW_HEIGHT) + 4;
  const [sourceTops, reasonTops] = weights.map((column) => stackNodes(column, height));
  const outgoingY = [...sourceTops], incomingY = [...reasonTops];
  let itemY = (height - FLOW_HEIGHT) / 2;
  flows.sort((a, b) => sources.indexOf(a.source) - sources.indexOf(b.source));

  const paths = reasons.map((reason, reasonIndex) => {
    const color = theme.getReasonColor(reason);
    const bands = flows.filter((flow) => flow.reason === reason).map(({ source, weight }) => {
      const sourceIndex = sources.indexOf(source), band = renderBand(SOURCE_X + NODE_WIDTH, outgoingY[sourceIndex], REASON_X, incomingY[reasonIndex], weight, source.isGeneral ? color : source.color);
      outgoingY[sourceIndex] += weight * FLOW_HEIGHT;
      incomingY[reasonIndex] += weight * FLOW_HEIGHT;
      return band;
    });
    const top = reasonTops[reasonIndex], y = top + (reason.share * FLOW_HEIGHT) / 2;
    bands.push(renderBand(REASON_X + NODE_WIDTH, top, ITEM_X, itemY, reason.share, color));
    itemY += reason.share * FLOW_HEIGHT;
    const label = h("text", { class: "share", x: REASON_X + NODE_WIDTH + 6, y }, formatShare(reason.share));
    return h("g", { class: "path", "data-reason": reasonIndex }, h("title", {}, reason.text), bands, renderNode(REASON_X, top, reason.share, color), label);
  });
  const nodes = sources.map((source, index) =>
    h("g", { class: source.isGeneral ? "source general" : "source", onclick: () => source.isGeneral || onRemove(source) },
      h("title", {}, source.isGeneral ? source.label : `${source.label}\nClick to leave it out`),
      h("text", { x: SOURCE_X - 8, y: sourceTops[index] + (source.weight * FLOW_HEIGHT) / 2 }, truncateLabel(source.label)),
      renderNode(SOURCE_X, sourceTops[index], source.weight, source.color)));
  const item = h("g", { class: "target" },
    h("rect", { x: ITEM_X, y: (height - FLOW_HEIGHT) / 2, width: WIDTH - ITEM_X, height: FLOW_HEIGHT * weights[1].reduce((a, b) => a + b, 0), rx: 5 }),
    h("text", { x: (ITEM_X + WIDTH) / 2, y: height / 2 }, `#${rank}`));
  const label = "From the history, through each reason, to the item";
  return h("svg", { class: "graph", viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": label }, paths, nodes, item);
}
