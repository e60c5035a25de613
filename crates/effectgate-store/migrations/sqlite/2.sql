-- Format 2. It may change until it is released: see docs/reference/compatibility.md.

-- Format 1 said only in its grounds that a held call repeats an earlier one.
UPDATE calls SET record = json_set(record, '$.hold.repeats', substr(record ->> '$.grounds', 12))
WHERE open = 1
  AND record ->> '$.hold' IS NOT NULL
  AND record ->> '$.grounds' GLOB 'it repeats call_*'
  AND length(record ->> '$.grounds') = 48;

-- The values that secrets have had, sealed as they were. They are still removed from replies.
CREATE TABLE retired_secrets (
    tenant  TEXT NOT NULL,
    name    TEXT NOT NULL,
    version INTEGER NOT NULL,
    until   INTEGER NOT NULL,
    sealed  BLOB NOT NULL,
    PRIMARY KEY (tenant, name, version)
) STRICT;
CREATE INDEX secrets_by_name ON secrets (name);

-- The packs of held pushes, of which an agent may have only so many bytes.
CREATE INDEX attachments ON parts (tenant) WHERE part = 'attachment';
