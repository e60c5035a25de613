// One tool: what it takes, and what the gate would do if an agent called it.

import { form, submitButton, typed } from "./actions.js";
import { get, post } from "./api.js";
import { fill, h } from "./dom.js";
import { jsonBlock, prose, quoted } from "./fields.js";
import { sentence } from "./format.js";
import { CODE, asTyped, jsonArea } from "./inputs.js";
import { stringify } from "./json.js";
import { levelBadge, route } from "./page-tools.js";
import { requestView } from "./request-view.js";
import { backLink, callout, card, disclosure, field, meta, pageHead, select } from "./widgets.js";

/** @import { Me, Preview, Schema, ToolDetail, Visit } from "./types.js" */

/** @param {Visit} visit */
export async function toolPage({ id, me }) {
  const path = `/v1/tools/${encodeURIComponent(id)}`;
  /** @type {ToolDetail} */
  const tool = await get(path);
  const calls = h("a", { href: `/history?tool=${encodeURIComponent(tool.name)}` }, "Past calls");
  const description = tool.description || tool.summary;
  const about = [
    description && card("Description", "From the service's description", prose(description)),
    schemaCard(tool.input_schema, path),
  ];
  return [
    backLink("/tools", "Tools"),
    pageHead(tool.name, meta(route(tool), sentence(tool.effect), calls), levelBadge(tool)),
    h("div", "halves", h("div", "stack wide", about), previewCard(tool, me)),
  ];
}

/**
 * @param {Schema} schema
 * @param {string} path
 */
function schemaCard(schema, path) {
  const rows = parameters(schema, "");
  const json = h("div", "", jsonBlock("The schema", schema));
  const open = form({
    body: field(
      "Part",
      h("input", { name: "part", ...CODE }),
      "A large schema has folded parts. Name one, such as body.items.",
    ),
    submit: submitButton("Open"),
    task: async (data) => {
      const { input_schema } = await get(path, { part: typed(data, "part") });
      fill(json, jsonBlock("The schema", input_schema));
    },
  });
  const list = rows.length > 0 ? h("ul", "rows", rows) : h("p", "quiet", "It takes no arguments.");
  return card("Schema", null, list, disclosure("JSON Schema", h("div", "stack", json, open)));
}

/**
 * A row for each property, at any depth.
 * @param {Schema} schema
 * @param {string} prefix
 * @returns {HTMLElement[]}
 */
function parameters({ properties = {}, required = [] }, prefix) {
  return Object.entries(properties).flatMap(([name, member]) => {
    const path = prefix + name;
    const kind = meta(
      [member.type ?? "any"].flat().join(" or "),
      required.includes(name) && "required",
    );
    const row = h(
      "li",
      "",
      h("div", "card-head", h("code", "", path), kind),
      member.description && h("p", "quiet", h("bdi", "", member.description)),
      member.enum &&
        h(
          "p",
          "glimpse",
          member.enum.map((value) => quoted(stringify(value))),
        ),
    );
    return [
      row,
      ...parameters(member, `${path}.`),
      ...parameters(member.items ?? {}, `${path}[].`),
    ];
  });
}

/**
 * @param {ToolDetail} tool
 * @param {Me} me
 */
function previewCard(tool, me) {
  if (me.agents.length === 0)
    return card("Preview", null, h("p", "quiet", "There is no agent to preview as."));
  const agents = select(
    me.agents.map(({ name, tenant }, index) => [
      String(index),
      me.tenants.length > 1 ? `${name} (${tenant})` : name,
    ]),
    // The built-in agent is seldom the one meant.
    String(me.agents.findIndex(({ name }) => name !== "local")),
  );
  const input = jsonArea(tool.example ?? {}, { rows: 9, required: true });
  const outcome = h("div", { class: "slot stack", role: "status" });

  async function task() {
    fill(outcome);
    const { name, tenant } = me.agents[Number(agents.value)];
    const as = { agent: name, tenant: me.tenant === null ? tenant : undefined };
    const call = { tool: tool.name, arguments: asTyped(input.value, "the arguments are") };
    fill(outcome, verdict(await post("/v1/preview", { ...call, ...as })));
  }
  const body = [
    field("As the agent", agents),
    field("Arguments", input, "JSON. Every digit is sent as you type it."),
  ];
  return card(
    "Preview",
    "Nothing is sent to the service",
    form({ body, submit: submitButton("Preview"), task }),
    outcome,
  );
}

/** @param {Preview} preview */
function verdict({ decision, message, errors, request }) {
  const faults = errors.map(({ path, message }) =>
    h("li", "", path && [h("code", "", path), ": "], message),
  );
  const verdicts = {
    allow: () => callout("good", "It would be sent without asking."),
    ask: () => callout("warn", "It would be held for a person."),
    deny: () => callout("bad", "It would be denied. ", message),
    invalid: () => callout("bad", "The arguments would be refused.", h("ul", "", faults)),
  };
  return [verdicts[decision ?? "invalid"](), request && requestView(request)];
}
