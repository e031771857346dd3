// The OpenAPI description as a page, with a form to try each request.

import { getElement, setChildren, h, sendRequest } from "./common.js";

const api = await (await fetch("openapi.json")).json();
const getSchemaName = (reference) => reference.split("/").at(-1);

function formatType(schema) {
  if (schema.$ref) return getSchemaName(schema.$ref);
  if (schema.anyOf) return schema.anyOf.filter((variant) => variant.type !== "null").map(formatType).join(" or ");
  return schema.type === "array" ? `list of ${formatType(schema.items ?? {})}` : schema.type ?? "anything";
}

function renderField(name, schema, description, isRequired, input) {
  const defaultText = schema.default === undefined || schema.default === "" ? "" : ` Default: ${schema.default}.`;
  return h("label", { class: "field" },
    h("span", {}, h("code", {}, name), h("small", {}, formatType(schema), isRequired && ", required")),
    h("span", { class: "muted" }, description, defaultText), input);
}

function renderOperation(path, method, operation) {
  const output = h("pre", { hidden: "" }), body = operation.requestBody?.content["application/json"].schema;
  const responseSchema = operation.responses[200].content?.["application/json"]?.schema;
  const onsubmit = async (event) => {
    event.preventDefault();
    const formData = new FormData(event.target), parameters = [...formData].filter(([, value]) => value);
    const url = body || !parameters.length ? path : `${path}?${new URLSearchParams(parameters)}`;
    const response = await sendRequest(url.slice(1), body && (formData.get("body") || "{}"));
    const text = responseSchema ? JSON.stringify(await response.json(), null, 2) : await response.text();
    setChildren(output, `${method.toUpperCase()} ${url} → ${response.status}\n\n${text}`).hidden = false;
  };
  const fields = (operation.parameters ?? []).map(({ name, schema, description, required }) =>
    renderField(name, schema, description, required, h("input", { name, autocomplete: "off" })));
  const editor = body && h("textarea", { name: "body", class: "code", rows: 4, "aria-label": "Body" }, '{"history": [], "n": 5}');
  return h("details", { class: "card operation" },
    h("summary", {}, h("b", { class: method }, method), h("code", {}, path), h("span", { class: "muted" }, operation.description)),
    h("form", { onsubmit }, fields,
      h("p", { class: "muted" }, body && `Takes ${formatType(body)}. `, `Answers with ${responseSchema ? formatType(responseSchema) : "text"}.`),
      editor, h("button", { class: "primary" }, "Send"), output));
}

function renderSchema([name, schema]) {
  const fields = Object.entries(schema.properties).map(([key, property]) => renderField(key, property, property.description, schema.required?.includes(key)));
  return h("details", { class: "card operation" },
    h("summary", {}, h("code", {}, name), h("span", { class: "muted" }, schema.description)), h("div", {}, fields));
}

setChildren(getElement("docs"),
  h("h1", {}, `${api.info.title} ${api.info.version}`),
  api.info.description.split("\n\n").map((text) => h("p", {}, text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part)))),
  h("h2", {}, "Requests"),
  Object.entries(api.paths).map(([path, methods]) => Object.entries(methods).map(([method, operation]) => renderOperation(path, method, operation))),
  h("h2", {}, "Shapes"),
  Object.entries(api.components.schemas).map(renderSchema));
