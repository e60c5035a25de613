// GraphQL Yoga on loopback, with the schema in the file that is its argument: as SDL, or as the
// result of an introspection. Each mutation that a resolver executes is printed as a line of JSON.
// A field with no value here gets the emptiest that its type allows, so that any schema will do.
import { once } from "node:events";
import { readFileSync, writeSync } from "node:fs";
import { createServer } from "node:http";

import * as graphql from "graphql";
import { createYoga } from "graphql-yoga";

const fail = (message, extensions) => {
  throw new graphql.GraphQLError(message, { extensions });
};

const ann = {
  __typename: "User",
  id: "U_1",
  login: "ann",
  email: "ann@mail.example",
  password: "correct-horse-battery",
};
const issue = (id, title = `Issue ${id}`) => ({
  __typename: "Issue",
  id,
  title,
  number: 7,
  state: "OPEN",
  url: "https://github.com/team/app/issues/7",
  author: ann,
  watchers: [ann, { ...ann, id: "U_2", login: "bob", email: "bob@mail.example" }],
  parent: () => issue("0"),
  echo: (args) => JSON.stringify(args),
  broken: () => fail("this part is broken"),
});
const repository = {
  id: "R_1",
  name: "app",
  owner: { ...ann, login: "team" },
  hasIssuesEnabled: true,
  viewerPermission: "WRITE",
  defaultBranchRef: { name: "main" },
  tempCloneToken: "AAB7CLONETOKEN4F9Q",
  issues: { totalCount: 1, nodes: [issue("I_1", "The door squeaks")] },
  issueOrPullRequest: issue("I_1", "The door squeaks"),
  pullRequest: { id: "PR_1", number: 8, title: "Oil the door" },
};
const key = { id: "K_1", name: "deploys", secret: "key-4f9Q-5d41402abc4b" };
const root = {
  issue: ({ id }) => issue(id),
  issues: ({ ids }) => ids?.map((id) => issue(id)),
  node: ({ id }) => issue(id),
  hits: [issue("1"), ann],
  viewer: ann,
  report: ({ select }) => issue("1", select),
  echo: (args) => JSON.stringify(args),
  broken: () => fail("this field is broken"),
  repository,
  key,
  createKey: key,
  account: {},
  actions: { __typename: "Mutation" },
  anything: { __typename: "Mutation" },
  createIssue: ({ input }) => ({ issue: issue("I_2", input.title) }),
  createPullRequest: { pullRequest: { url: "https://github.com/team/app/pull/8" } },
  createProduct: ({ name }) => ({ userErrors: name ? [] : ["it needs a name"] }),
  pay: ({ amount }) => amount,
  tip: ({ amount }) => amount,
  crash: ({ message, status }) => fail(message, status && { http: { status } }),
  member: {},
  flaky: () => fail("it may have worked"),
  crashWhole: () => fail("it crashed"),
};

function emptiest(type) {
  if (!graphql.isNonNullType(type)) return null;
  const inner = type.ofType;
  if (graphql.isListType(inner)) return [];
  if (graphql.isEnumType(inner)) return inner.getValues()[0].value;
  if (!graphql.isScalarType(inner)) return {};
  return { Boolean: false, Int: 0, Float: 0, DateTime: "2026-01-01T00:00:00Z" }[inner.name] ?? "";
}

function resolve(parent, args, _, { fieldName, parentType, returnType }) {
  const isMutation = parentType === schema.getMutationType();
  if (isMutation) writeSync(1, `${JSON.stringify({ executed: fieldName, args })}\n`);
  const value = (isMutation || parentType === schema.getQueryType() ? root : parent)[fieldName];
  return typeof value === "function" ? value(args) : (value ?? emptiest(returnType));
}

const text = readFileSync(process.argv[2], "utf8");
const schema = text.startsWith("{")
  ? graphql.buildClientSchema(JSON.parse(text), { assumeValid: true })
  : graphql.buildSchema(text);
for (const type of Object.values(schema.getTypeMap())) {
  if (graphql.isAbstractType(type)) {
    type.resolveType = (value) => value.__typename ?? schema.getPossibleTypes(type)[0].name;
  } else if (graphql.isObjectType(type) && !graphql.isIntrospectionType(type)) {
    for (const field of Object.values(type.getFields())) field.resolve = resolve;
  }
}

// GitHub lets fields of different types share a key, and `gh` relies on that.
const rules = graphql.specifiedRules.filter(
  (rule) => !process.env.LENIENT || rule !== graphql.OverlappingFieldsCanBeMergedRule,
);
const validation = {
  onValidate: ({ setValidationFn }) =>
    setValidationFn((_, document) => graphql.validate(schema, document, rules)),
};
const yoga = createYoga({ schema, plugins: [validation], batching: true, logging: false });
const server = createServer(yoga).listen(0, "127.0.0.1");
await once(server, "listening");
console.log(`listening on http://127.0.0.1:${server.address().port}/graphql.`);
