-- It rises each time that `retry` takes a task up again.
ALTER TABLE tasks ADD COLUMN revision INTEGER NOT NULL DEFAULT 1;
-- It went ahead under `allow_failed`, and what had failed was retried afterwards.
ALTER TABLE tasks ADD COLUMN outdated INTEGER NOT NULL DEFAULT 0;
-- What the task asked for at the time, where `retry` has changed that since.
ALTER TABLE attempts ADD COLUMN request INTEGER;

-- Counts the endings of tasks, and so is a cursor over them. NULL while the task has not ended.
ALTER TABLE tasks ADD COLUMN ending INTEGER;
UPDATE tasks SET ending = id WHERE finished IS NOT NULL;
CREATE INDEX tasks_by_ending ON tasks (ending) WHERE ending IS NOT NULL;

-- For listing what needs attention. A query gets it only by saying `status != 'succeeded'` in so many words.
CREATE INDEX tasks_by_status ON tasks (status, name) WHERE status != 'succeeded';

-- As `tallies`, for each kind. Whoever inserts tasks counts them in both, a part at a time, which is faster than a trigger.
-- Its rowids give the order in which the kinds were submitted.
CREATE TABLE kind_tallies (batch INTEGER, name TEXT, status TEXT, count INTEGER NOT NULL, UNIQUE (batch, name, status));
INSERT INTO kind_tallies SELECT batch, name, status, count(*) FROM tasks GROUP BY batch, name, status ORDER BY min(id);
DROP TRIGGER tally_insert;
CREATE TRIGGER kind_tally_update AFTER UPDATE OF batch, name, status ON tasks BEGIN
    UPDATE kind_tallies SET count = count - 1 WHERE batch = old.batch AND name = old.name AND status = old.status;
    INSERT INTO kind_tallies VALUES (new.batch, new.name, new.status, 1)
    ON CONFLICT (batch, name, status) DO UPDATE SET count = count + 1;
END;
