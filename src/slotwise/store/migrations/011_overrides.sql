-- A drain is now one of a pool's overrides.
UPDATE journal SET key = 'overrides', value = '[{"action":"drain"}]' WHERE key = 'drained';
-- A decision that an operator made, and not a tick.
ALTER TABLE decisions ADD COLUMN is_override INTEGER NOT NULL DEFAULT 0;
