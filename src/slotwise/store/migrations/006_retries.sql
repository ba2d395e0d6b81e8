-- It rises each time that `retry` takes a task up again.
ALTER TABLE tasks ADD COLUMN revision INTEGER NOT NULL DEFAULT 1;

-- For listing what needs attention. A query gets it only by saying `status != 'succeeded'` in so many words.
CREATE INDEX tasks_by_status ON tasks (status, name) WHERE status != 'succeeded';

-- As `tallies`, for each kind. Whoever inserts tasks counts them in both, a part at a time, which is faster than a trigger.
CREATE TABLE kind_tallies (
    batch INTEGER, name TEXT, status TEXT, count INTEGER NOT NULL, PRIMARY KEY (batch, name, status)
) WITHOUT ROWID;
INSERT INTO kind_tallies SELECT batch, name, status, count(*) FROM tasks GROUP BY batch, name, status;
DROP TRIGGER tally_insert;
CREATE TRIGGER kind_tally_update AFTER UPDATE OF batch, name, status ON tasks BEGIN
    UPDATE kind_tallies SET count = count - 1 WHERE batch = old.batch AND name = old.name AND status = old.status;
    INSERT INTO kind_tallies VALUES (new.batch, new.name, new.status, 1)
    ON CONFLICT (batch, name, status) DO UPDATE SET count = count + 1;
END;
