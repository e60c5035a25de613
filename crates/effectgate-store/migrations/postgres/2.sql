-- Format 2. It may change until it is released: see docs/compatibility.md.

-- Format 1 said only in its grounds that a held call repeats an earlier one. The record is edited as text,
-- because `jsonb` refuses a string with \u0000 in it. No string can forge these keys: its quotes are escaped.
UPDATE calls SET record = replace(
    record,
    ',"hold":{"expires_at":',
    ',"hold":{"repeats":"' || substring(record FROM ',"grounds":"it repeats (call_[0-9a-f]{32})"') || '","expires_at":'
)
WHERE open = 1 AND record ~ ',"grounds":"it repeats call_[0-9a-f]{32}"';
