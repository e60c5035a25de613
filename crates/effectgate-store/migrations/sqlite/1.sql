-- Format 1. It has been released, and so never changes: see docs/compatibility.md.
-- Times are microseconds since 1970. Digests are raw where they are keys, and text elsewhere.

CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;

-- `record` is the call. The other columns repeat parts of it, only so that it can be found:
-- `lane` and `place` while it is queued, its `run` and its fingerprint as `twin` while it is open, and
-- `ended` until its sealed parts have been removed.
CREATE TABLE calls (
    id      TEXT PRIMARY KEY,
    tenant  TEXT NOT NULL,
    agent   TEXT NOT NULL,
    tool    TEXT NOT NULL,
    session TEXT,
    state   TEXT NOT NULL,
    open    INTEGER NOT NULL,
    due     INTEGER,
    lane    TEXT,
    place   INTEGER,
    twin    BLOB,
    lookup  INTEGER,
    ended   INTEGER,
    notice  INTEGER,
    plan    TEXT,
    run     TEXT,
    echo    BLOB,
    record  TEXT NOT NULL
) STRICT;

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

-- Likewise. While a plan is `open`, it needs attention whenever the state of its current `step` is
-- not the one that it has `seen`.
CREATE TABLE plans (
    id     TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    agent  TEXT NOT NULL,
    name   BLOB NOT NULL,
    runner TEXT NOT NULL,
    state  TEXT NOT NULL,
    open   INTEGER NOT NULL,
    step   TEXT,
    seen   TEXT,
    record TEXT NOT NULL
) STRICT;

CREATE INDEX plans_named ON plans (name, tenant, id);
CREATE INDEX plans_of_tenant ON plans (tenant, id);
CREATE INDEX plans_open ON plans (id) WHERE open = 1;

-- A run's `name` is its key, and its `opening` the digest of the id by which its agent may use tools
-- while its window is open.
CREATE TABLE runs (
    id       TEXT PRIMARY KEY,
    tenant   TEXT NOT NULL,
    agent    TEXT NOT NULL,
    name     BLOB,
    schedule TEXT,
    state    TEXT NOT NULL,
    due      INTEGER,
    opening  BLOB,
    ended    INTEGER,
    notice   INTEGER,
    record   TEXT NOT NULL
) STRICT;

CREATE UNIQUE INDEX runs_named ON runs (name, tenant) WHERE name IS NOT NULL;
CREATE INDEX runs_of_tenant ON runs (tenant, id);
CREATE INDEX runs_of_agent ON runs (agent, id);
CREATE INDEX runs_of_schedule ON runs (schedule, id) WHERE schedule IS NOT NULL;
CREATE INDEX runs_in_state ON runs (state, id);
CREATE INDEX runs_due ON runs (due) WHERE due IS NOT NULL;
CREATE INDEX runs_opening ON runs (opening) WHERE opening IS NOT NULL;
CREATE INDEX runs_ended ON runs (ended) WHERE ended IS NOT NULL;
CREATE INDEX runs_notice ON runs (notice) WHERE notice IS NOT NULL;

-- Their timelines. `payload` names an artifact.
CREATE TABLE moments (
    run     TEXT NOT NULL,
    number  INTEGER NOT NULL,
    tenant  TEXT NOT NULL,
    payload TEXT,
    record  TEXT NOT NULL,
    PRIMARY KEY (run, number)
) STRICT;

CREATE TABLE schedules (
    id     TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    agent  TEXT NOT NULL,
    name   BLOB,
    own    INTEGER NOT NULL,
    state  TEXT NOT NULL,
    open   INTEGER NOT NULL,
    due    INTEGER,
    record TEXT NOT NULL
) STRICT;

CREATE UNIQUE INDEX schedules_named ON schedules (name, tenant) WHERE name IS NOT NULL;
CREATE INDEX schedules_of_tenant ON schedules (tenant, id);
CREATE INDEX schedules_open ON schedules (tenant, agent) WHERE open = 1;
CREATE INDEX schedules_due ON schedules (due) WHERE due IS NOT NULL;

-- All that is sealed of a run or a schedule: its task, checkpoint, result and events.
CREATE TABLE artifacts (
    owner  TEXT NOT NULL,
    name   TEXT NOT NULL,
    tenant TEXT NOT NULL,
    sealed BLOB NOT NULL,
    PRIMARY KEY (owner, name)
) STRICT;

-- Arguments and results, sealed with the master key. They are apart from `calls` so that renewing
-- a lease does not rewrite them.
CREATE TABLE parts (
    call   TEXT NOT NULL,
    part   TEXT NOT NULL,
    tenant TEXT NOT NULL,
    sealed BLOB NOT NULL,
    PRIMARY KEY (call, part)
) STRICT;

-- The keys and fingerprints by which retries find their calls.
CREATE TABLE marks (
    tenant TEXT NOT NULL,
    name   BLOB NOT NULL,
    call   TEXT NOT NULL,
    PRIMARY KEY (tenant, name)
) STRICT, WITHOUT ROWID;

-- Tenants and tokens that were made at run time. A token is there only as its digest.
CREATE TABLE directory (
    name   TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    record TEXT NOT NULL
) STRICT;

CREATE INDEX directory_of_tenant ON directory (tenant);

-- The vault. A token has no value while its first is being fetched.
CREATE TABLE secrets (
    tenant TEXT NOT NULL,
    name   TEXT NOT NULL,
    kind   TEXT NOT NULL,
    record TEXT NOT NULL,
    sealed BLOB,
    PRIMARY KEY (tenant, name)
) STRICT;

-- `until` is set for as long as a grant has not been used up or revoked.
CREATE TABLE grants (
    id     TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    agent  TEXT NOT NULL,
    until  INTEGER,
    record TEXT NOT NULL
) STRICT;

CREATE INDEX grants_of_tenant ON grants (tenant, id);
CREATE INDEX grants_open ON grants (tenant, agent, until) WHERE until IS NOT NULL;

-- What has been spent of each budget, in millionths, by when it leaves the window.
CREATE TABLE spends (
    tenant TEXT NOT NULL,
    budget BLOB NOT NULL,
    until  INTEGER NOT NULL,
    amount INTEGER NOT NULL,
    PRIMARY KEY (tenant, budget, until)
) STRICT, WITHOUT ROWID;

-- How many calls were made in each hour, by their outcome, so that a chart need not count them.
CREATE TABLE tallies (
    hour   INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    agent  TEXT NOT NULL,
    state  TEXT NOT NULL,
    count  INTEGER NOT NULL,
    PRIMARY KEY (hour, state, tenant, agent)
) STRICT, WITHOUT ROWID;

-- What each MCP server has been seen to offer each tenant.
CREATE TABLE pins (
    tenant  TEXT NOT NULL,
    source  TEXT NOT NULL,
    version INTEGER NOT NULL,
    record  TEXT NOT NULL,
    PRIMARY KEY (tenant, source)
) STRICT;

-- Which process has each sandbox.
CREATE TABLE berths (
    digest BLOB PRIMARY KEY,
    tenant TEXT NOT NULL,
    until  INTEGER NOT NULL,
    record TEXT NOT NULL
) STRICT;

-- The console's links and sessions, by the digests of their secrets.
CREATE TABLE tickets (
    digest BLOB PRIMARY KEY,
    tenant TEXT NOT NULL,
    until  INTEGER NOT NULL,
    record TEXT NOT NULL
) STRICT;

-- An entry gets its `position` and `hash` when it is added to the chain, before its commit.
CREATE TABLE audit (
    sequence INTEGER PRIMARY KEY,
    tenant   TEXT NOT NULL,
    call     TEXT,
    entry    TEXT NOT NULL,
    position INTEGER,
    hash     TEXT
) STRICT;

CREATE INDEX audit_of_call ON audit (call) WHERE call IS NOT NULL;
CREATE INDEX audit_chain ON audit (position, sequence);
