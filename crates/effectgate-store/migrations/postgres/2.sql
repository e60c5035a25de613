-- Format 2. It may change until it is released: see docs/reference/compatibility.md.

-- Format 1 said only in its grounds that a held call repeats an earlier one. The record is edited as text,
-- because `jsonb` refuses a string with \u0000 in it. No string can forge these keys: its quotes are escaped.
UPDATE calls SET record = replace(
    record,
    ',"hold":{"expires_at":',
    ',"hold":{"repeats":"' || substring(record FROM ',"grounds":"it repeats (call_[0-9a-f]{32})"') || '","expires_at":'
)
WHERE open = 1 AND record ~ ',"grounds":"it repeats call_[0-9a-f]{32}"';

-- The values that secrets have had, sealed as they were. They are still removed from replies.
CREATE TABLE retired_secrets (
    tenant  TEXT COLLATE "C" NOT NULL,
    name    TEXT COLLATE "C" NOT NULL,
    version BIGINT NOT NULL,
    until   BIGINT NOT NULL,
    sealed  BYTEA NOT NULL,
    PRIMARY KEY (tenant, name, version)
);
CREATE INDEX secrets_by_name ON secrets (name);

-- The packs of held pushes, of which an agent may have only so many bytes.
CREATE INDEX attachments ON parts (tenant) WHERE part = 'attachment';
