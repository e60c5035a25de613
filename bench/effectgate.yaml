# servers.py fills in the words that start with @.
sources:
  shop:
    openapi: api.yaml
    url: http://127.0.0.1:@upstream
    auth: {bearer: {env: SHOP_TOKEN}}

agents:
  bench:
    token: {env: AGENT_TOKEN}
    rate: off

policy:
  - when: args.order.startsWith('o-')
    decision: allow
