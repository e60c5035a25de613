// An HTTP request, as it is sent but for its credential.

import { codeBlock } from "./fields.js";
import { stringify } from "./json.js";
import { escaped } from "./visible.js";

/** @import { HttpRequest } from "./types.js" */

/** @param {HttpRequest} request */
export function requestView({ method, url, headers, body }) {
  const head = [
    `${method} ${url}`,
    ...Object.entries(headers).map(([name, value]) => `${name}: ${value}`),
  ];
  const lines = head.map(escaped);
  if (body !== null)
    lines.push("", typeof body === "string" ? escaped(body) : stringify(body, "  "));
  return codeBlock("The request", lines.join("\n"));
}
