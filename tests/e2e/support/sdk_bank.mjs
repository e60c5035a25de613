// The bank of sdk_bank.py, on the official TypeScript server SDK.
// Its arguments are the file of effects, and the folder that has node_modules.

import { appendFileSync } from "node:fs";
import { createRequire } from "node:module";

const [ledger, packages] = process.argv.slice(2);
const load = createRequire(`${packages}/`);
const { McpServer } = load("@modelcontextprotocol/sdk/server/mcp.js");
const { StdioServerTransport } = load("@modelcontextprotocol/sdk/server/stdio.js");
const { z } = load("zod");

const server = new McpServer({ name: "bank", version: "1" });
const hints = { pay: undefined, set_limit: { idempotentHint: true }, quote: { readOnlyHint: true } };

for (const [tool, annotations] of Object.entries(hints)) {
  const inputSchema = { amount: z.number().int() };
  server.registerTool(tool, { inputSchema, annotations }, ({ amount }) => {
    if (tool === "pay" && amount === 13) {
      throw new Error("declined");
    }
    appendFileSync(ledger, `${tool} ${amount}\n`);
    throw new Error("the receipt could not be mailed");
  });
}
await server.connect(new StdioServerTransport());
