# The gate that wrote these fixtures. An approval covers its request's URL, so no URL here has a port:
# the tests give each source an `outbound_proxy`, which is their own mock and answers for these names.
version: 1
listen: 127.0.0.1:0

sources:
  shop:
    openapi: shop.yaml
    url: http://shop.invalid
    auth: {bearer: {vault: shop}}
    tenants: ["*"]
    timeout: 10m
    tools:
      createRefund:
        stamp: body.reference
        fixed: {body.currency: eur}
        confirm: {tool: getOrder, arguments: {id: "'A-1'"}}
        failed_when: has(result.body.ok) && !result.body.ok
      createKey: {response: {capture: [$.secret]}}
      createHook: {secret_arguments: [body.secret]}
      closeShop: {always_ask: true}
  notes:
    openapi: shop.yaml
    url: http://notes.invalid
    auth: {oauth2: {token_url: "http://notes.invalid/token", client_id: gate, scopes: [notes]}}
    timeout: 5s
    tools:
      createNote:
        reconcile:
          tool: listNotes
          happened: args.body.text in result.body
          absent: "!(args.body.text in result.body)"
          result: args.body
          absent_after: 1s
  late:
    openapi: shop.yaml
    url: http://late.invalid
  desk:
    mcp: {url: "http://desk.invalid/mcp"}
  box:
    sandbox: {}
  code:
    git: http://code.invalid
  tracker:
    graphql: introspect
    url: http://tracker.invalid/graphql

agents:
  support: {token: {env: SUPPORT_TOKEN}, rate: "off", hold: 0s}
  trusted: {token: {env: TRUSTED_TOKEN}, rate: "off", hold: 0s, level: high}
  filer:
    level: medium
    rate: "off"
    hold: 0s
    schedules: true
    runtime: {version: filer@1.0.0, checkpoint: {schema: filer/v1, interval: 1s}}

approvers:
  ops: {token: {env: OPS_TOKEN}, admin: true, manages_tenants: true}
  finance: {token: {env: FINANCE_TOKEN}, email: finance@example.com}

policy:
  - tools: [shop_create_refund]
    when: args.body.amount == 666
    decision: deny
  - tools: [shop_create_refund]
    when: args.body.amount > 100000
    decision: ask
    approvals: {count: 2, from: [ops, finance]}
  - tools: [shop_create_refund]
    agents: [support]
    when: args.body.amount < 100
    decision: allow
    budget: {sum: args.body.amount, max: 100, per: 7d, over: ask}

notify:
  - slack: {env: FIRST_CHANNEL}
  - slack: {env: SECOND_CHANNEL}
