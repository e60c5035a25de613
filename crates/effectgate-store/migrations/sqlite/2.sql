-- Format 2. It may change until it is released: see docs/compatibility.md.

-- Format 1 said only in its grounds that a held call repeats an earlier one.
UPDATE calls SET record = json_set(record, '$.hold.repeats', substr(record ->> '$.grounds', 12))
WHERE open = 1
  AND record ->> '$.hold' IS NOT NULL
  AND record ->> '$.grounds' GLOB 'it repeats call_*'
  AND length(record ->> '$.grounds') = 48;
