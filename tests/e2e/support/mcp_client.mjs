// An official TypeScript client makes a call that is held, and prints what it sees as JSON lines.
// Its argument is JSON: {packages, sdk, mode, tasks, call}, with {url, token} or {command, env}.

import { createRequire } from "node:module";

const job = JSON.parse(process.argv[2]);
const load = createRequire(`${job.packages}/`);

function modules() {
  if (job.sdk === "sdk") {
    return {
      ...load("@modelcontextprotocol/sdk/client/index.js"),
      ...load("@modelcontextprotocol/sdk/client/stdio.js"),
      ...load("@modelcontextprotocol/sdk/client/streamableHttp.js"),
    };
  }
  return {
    ...load("@modelcontextprotocol/client"),
    ...load("@modelcontextprotocol/client/stdio"),
    ...load("@modelcontextprotocol/client/ext/tasks"),
  };
}

const sdk = modules();
const tasks = job.tasks && new sdk.TasksClientExtension();
const client = new sdk.Client(
  { name: "tests", version: "1" },
  { versionNegotiation: { mode: job.mode }, extensions: tasks ? [tasks] : [] },
);
await client.connect(
  job.url
    ? new sdk.StreamableHTTPClientTransport(new URL(job.url), {
        requestInit: { headers: { Authorization: `Bearer ${job.token}` } },
      })
    : new sdk.StdioClientTransport({
        command: job.command[0],
        args: job.command.slice(1),
        env: job.env,
      }),
);

const print = (value) => process.stdout.write(`${JSON.stringify(value)}\n`);
const callOf = (result) => result._meta["dev.effectgate/call"];
// The SDK checks results against what it has listed.
await client.listTools();
const version = client.getNegotiatedProtocolVersion?.();

if (tasks) {
  const { task } = await tasks.callTool(job.call);
  print({ held: task.taskId, version });
  print((await tasks.waitFor(task.taskId, { pollIntervalMs: 100 })).result);
} else {
  let result = await client.callTool(job.call);
  const { id } = callOf(result);
  print({ held: id, version });
  while (["pending", "ready", "sending"].includes(callOf(result).state)) {
    result = await client.callTool({ name: "gate_wait", arguments: { call_id: id } });
  }
  print(result);
}
await client.close();
