-- Format 1. It has been released, and so never changes: see docs/compatibility.md.
-- The same tables as SQLite's, whose migration explains them, with the columns in the same order.

CREATE TABLE settings (
    name  TEXT COLLATE "C" PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE calls (
    id      TEXT COLLATE "C" PRIMARY KEY,
    tenant  TEXT NOT NULL,
    agent   TEXT NOT NULL,
    tool    TEXT NOT NULL,
    session TEXT,
    state   TEXT COLLATE "C" NOT NULL,
    open    BIGINT NOT NULL,
    due     BIGINT,
    lane    TEXT COLLATE "C",
    place   BIGINT,
    twin    BYTEA,
    lookup  BIGINT,
    ended   BIGINT,
    notice  BIGINT,
    plan    TEXT COLLATE "C",
    run     TEXT,
    echo    BYTEA,
    record  TEXT NOT NULL
);

CREATE INDEX calls_of_agent ON calls (tenant, agent, id, state);
CREATE INDEX calls_of_tenant ON calls (tenant, id);
CREATE INDEX calls_of_tool ON calls (tenant, tool, id, state);
CREATE INDEX calls_of_agent_and_tool ON calls (tenant, agent, tool, id, state);
CREATE INDEX calls_of_session ON calls (session, id) WHERE session IS NOT NULL;
CREATE INDEX calls_unsuccessful ON calls (tenant, state, id, agent, tool) WHERE open = 0 AND state <> 'succeeded';
CREATE INDEX calls_open ON calls (state, id) WHERE open = 1;
CREATE INDEX calls_twins ON calls (twin, state, id) WHERE twin IS NOT NULL;
CREATE INDEX calls_due ON calls (due) WHERE due IS NOT NULL;
CREATE INDEX calls_lookup ON calls (lookup) WHERE lookup IS NOT NULL;
CREATE INDEX calls_notice ON calls (notice) WHERE notice IS NOT NULL;
CREATE INDEX calls_ended ON calls (ended) WHERE ended IS NOT NULL;
CREATE INDEX calls_queued ON calls (lane, place) WHERE lane IS NOT NULL;
CREATE INDEX calls_of_plan ON calls (plan, id) WHERE plan IS NOT NULL;
CREATE INDEX calls_of_run ON calls (run, state) WHERE run IS NOT NULL;
CREATE INDEX calls_echoes ON calls (echo, id) WHERE echo IS NOT NULL;

CREATE TABLE plans (
    id     TEXT COLLATE "C" PRIMARY KEY,
    tenant TEXT NOT NULL,
    agent  TEXT NOT NULL,
    name   BYTEA NOT NULL,
    runner TEXT NOT NULL,
    state  TEXT NOT NULL,
    open   BIGINT NOT NULL,
    step   TEXT COLLATE "C",
    seen   TEXT COLLATE "C",
    record TEXT NOT NULL
);

CREATE INDEX plans_named ON plans (name, tenant, id);
CREATE INDEX plans_of_tenant ON plans (tenant, id);
CREATE INDEX plans_open ON plans (id) WHERE open = 1;

CREATE TABLE runs (
    id       TEXT COLLATE "C" PRIMARY KEY,
    tenant   TEXT NOT NULL,
    agent    TEXT NOT NULL,
    name     BYTEA,
    schedule TEXT COLLATE "C",
    state    TEXT NOT NULL,
    due      BIGINT,
    opening  BYTEA,
    ended    BIGINT,
    notice   BIGINT,
    record   TEXT NOT NULL
);

CREATE UNIQUE INDEX runs_named ON runs (name, tenant) WHERE name IS NOT NULL;
CREATE INDEX runs_of_tenant ON runs (tenant, id);
CREATE INDEX runs_of_agent ON runs (agent, id);
CREATE INDEX runs_of_schedule ON runs (schedule, id) WHERE schedule IS NOT NULL;
CREATE INDEX runs_in_state ON runs (state, id);
CREATE INDEX runs_due ON runs (due) WHERE due IS NOT NULL;
CREATE INDEX runs_opening ON runs (opening) WHERE opening IS NOT NULL;
CREATE INDEX runs_ended ON runs (ended) WHERE ended IS NOT NULL;
CREATE INDEX runs_notice ON runs (notice) WHERE notice IS NOT NULL;

CREATE TABLE moments (
    run     TEXT COLLATE "C" NOT NULL,
    number  BIGINT NOT NULL,
    tenant  TEXT NOT NULL,
    payload TEXT COLLATE "C",
    record  TEXT NOT NULL,
    PRIMARY KEY (run, number)
);

CREATE TABLE schedules (
    id     TEXT COLLATE "C" PRIMARY KEY,
    tenant TEXT NOT NULL,
    agent  TEXT NOT NULL,
    name   BYTEA,
    own    BIGINT NOT NULL,
    state  TEXT NOT NULL,
    open   BIGINT NOT NULL,
    due    BIGINT,
    record TEXT NOT NULL
);

CREATE UNIQUE INDEX schedules_named ON schedules (name, tenant) WHERE name IS NOT NULL;
CREATE INDEX schedules_of_tenant ON schedules (tenant, id);
CREATE INDEX schedules_open ON schedules (tenant, agent) WHERE open = 1;
CREATE INDEX schedules_due ON schedules (due) WHERE due IS NOT NULL;

CREATE TABLE artifacts (
    owner  TEXT COLLATE "C" NOT NULL,
    name   TEXT COLLATE "C" NOT NULL,
    tenant TEXT NOT NULL,
    sealed BYTEA NOT NULL,
    PRIMARY KEY (owner, name)
);

CREATE TABLE parts (
    call   TEXT COLLATE "C" NOT NULL,
    part   TEXT COLLATE "C" NOT NULL,
    tenant TEXT NOT NULL,
    sealed BYTEA NOT NULL,
    PRIMARY KEY (call, part)
);

CREATE TABLE marks (
    tenant TEXT NOT NULL,
    name   BYTEA NOT NULL,
    call   TEXT COLLATE "C" NOT NULL,
    -- With the tenant first, a plan could search by that alone.
    PRIMARY KEY (name, tenant)
);

CREATE TABLE directory (
    name   TEXT COLLATE "C" PRIMARY KEY,
    tenant TEXT NOT NULL,
    record TEXT NOT NULL
);

CREATE INDEX directory_of_tenant ON directory (tenant);

CREATE TABLE secrets (
    tenant TEXT COLLATE "C" NOT NULL,
    name   TEXT COLLATE "C" NOT NULL,
    kind   TEXT NOT NULL,
    record TEXT NOT NULL,
    sealed BYTEA,
    PRIMARY KEY (tenant, name)
);

CREATE TABLE grants (
    id     TEXT COLLATE "C" PRIMARY KEY,
    tenant TEXT NOT NULL,
    agent  TEXT NOT NULL,
    until  BIGINT,
    record TEXT NOT NULL
);

CREATE INDEX grants_of_tenant ON grants (tenant, id);
CREATE INDEX grants_open ON grants (tenant, agent, until) WHERE until IS NOT NULL;

CREATE TABLE spends (
    tenant TEXT COLLATE "C" NOT NULL,
    budget BYTEA NOT NULL,
    until  BIGINT NOT NULL,
    amount BIGINT NOT NULL,
    PRIMARY KEY (tenant, budget, until)
);

CREATE TABLE tallies (
    hour   BIGINT NOT NULL,
    tenant TEXT COLLATE "C" NOT NULL,
    agent  TEXT COLLATE "C" NOT NULL,
    state  TEXT COLLATE "C" NOT NULL,
    count  BIGINT NOT NULL,
    PRIMARY KEY (hour, state, tenant, agent)
);

CREATE TABLE pins (
    tenant  TEXT COLLATE "C" NOT NULL,
    source  TEXT COLLATE "C" NOT NULL,
    version BIGINT NOT NULL,
    record  TEXT NOT NULL,
    PRIMARY KEY (tenant, source)
);

CREATE TABLE berths (
    digest BYTEA PRIMARY KEY,
    tenant TEXT NOT NULL,
    until  BIGINT NOT NULL,
    record TEXT NOT NULL
);

CREATE TABLE tickets (
    digest BYTEA PRIMARY KEY,
    tenant TEXT NOT NULL,
    until  BIGINT NOT NULL,
    record TEXT NOT NULL
);

CREATE TABLE audit (
    sequence BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant   TEXT NOT NULL,
    call     TEXT COLLATE "C",
    entry    TEXT NOT NULL,
    position BIGINT,
    hash     TEXT
);

CREATE INDEX audit_of_call ON audit (call) WHERE call IS NOT NULL;
CREATE INDEX audit_chain ON audit (position, sequence);
