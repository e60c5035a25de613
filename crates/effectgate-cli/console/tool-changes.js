// Tools that are withheld because their MCP server changed them, and accepting the difference.

import { button, toast } from "./actions.js";
import { get, post } from "./api.js";
import { confirm } from "./dialog.js";
import { h } from "./dom.js";
import { quoted } from "./fields.js";
import { relativeTime } from "./format.js";
import { stringify } from "./json.js";
import { callout, card, meta, table, tableRow } from "./widgets.js";

/** @import { Me, ToolChange } from "./types.js" */

/**
 * @param {Me} me
 * @param {() => void} after Runs once a change has been accepted.
 */
export async function changeCards(me, after) {
  if (!me.admin) return null;
  /** @type {{changes: ToolChange[]}} */
  const { changes } = await get("/v1/pins");
  return changes.map((change) =>
    card(
      `${change.tool} is withheld`,
      meta(me.tenants.length > 1 && change.tenant, ["Changed ", relativeTime(change.since)]),
      callout("warn", "Its server has changed it. Models follow what a tool's description says."),
      table(["Part", "Pinned", "Offered now"], differences(change), "changes"),
      h(
        "div",
        "buttons",
        button("Accept…", () => askToAccept(change, after)),
      ),
    ),
  );
}

/** @param {ToolChange} change */
function differences(change) {
  const rows = change.differences.map(({ path, pinned, offered }) =>
    tableRow(quoted(path), quoted(stringify(pinned)), quoted(stringify(offered))),
  );
  return h("tbody", "", rows);
}

/**
 * @param {ToolChange} change
 * @param {() => void} after
 */
function askToAccept({ tool, tenant, digest }, after) {
  confirm({
    title: `Accept the change to ${tool}?`,
    body: h("p", "quiet", "Agents get the tool again, with its new definition."),
    verb: "Accept",
    task: () => post(`/v1/pins/${encodeURIComponent(tool)}/accept`, { tenant, digest }),
    after: () => {
      toast("Accepted.");
      after();
    },
  });
}
