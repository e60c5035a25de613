// A Restate service that makes a refund in one journaled step.
import { Agent, request } from "node:http";
import { json } from "node:stream/consumers";
import * as restate from "@restatedev/restate-sdk";

const { PORT, SHOP_TOKEN, SHOP_URL } = process.env;
// Not fetch, which costs more a call, and would be counted against Restate.
const agent = new Agent({ keepAlive: true });

async function post(path, body, key) {
  const headers = {
    Authorization: `Bearer ${SHOP_TOKEN}`,
    "Content-Type": "application/json",
    "Idempotency-Key": key,
  };
  const reply = await new Promise((resolve, reject) => {
    request(SHOP_URL + path, { method: "POST", agent, headers }, resolve)
      .on("error", reject)
      .end(JSON.stringify(body));
  });
  if (reply.statusCode !== 200) {
    reply.resume();
    throw new Error(`the shop answered ${reply.statusCode}`);
  }
  return json(reply);
}

const shop = restate.service({
  name: "shop",
  handlers: {
    refund: (context, { order, amount }) =>
      context.run("refund", () => post(`/refunds/${order}`, { amount }, context.request().id)),
  },
});

await restate.serve({ services: [shop], port: Number(PORT) });
