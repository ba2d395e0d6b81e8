-- It stands for the set of tasks that this one comes after. See model/recipes.py.
ALTER TABLE tasks ADD COLUMN basis INTEGER NOT NULL DEFAULT 0;
-- JSON: what the attempt left under another name.
ALTER TABLE attempts ADD COLUMN aside TEXT;
CREATE INDEX attempts_with_aside ON attempts (task) WHERE aside IS NOT NULL;

-- The paths that each task writes. Of the tasks whose places overlap, the one in the latest batch is the owner.
CREATE TABLE claims (task INTEGER, path TEXT, place TEXT NOT NULL, PRIMARY KEY (task, path)) WITHOUT ROWID;
CREATE INDEX claims_by_place ON claims (place);

-- These two tables outlive retention. Their columns are explained in model/files.py and store/successes.py.
CREATE TABLE outputs (
    path TEXT PRIMARY KEY,
    place TEXT NOT NULL,
    made_by INTEGER,  -- a success
    record TEXT NOT NULL  -- JSON
) WITHOUT ROWID;
CREATE INDEX outputs_by_place ON outputs (place);
CREATE INDEX outputs_by_maker ON outputs (made_by);

CREATE TABLE successes (
    task INTEGER PRIMARY KEY,
    recipe BLOB NOT NULL,
    workdir TEXT NOT NULL,
    basis INTEGER NOT NULL,
    began REAL NOT NULL,
    ended REAL NOT NULL,
    pool TEXT,
    host TEXT,
    stamps TEXT,  -- JSON, as is the next
    results TEXT,
    run_file TEXT,  -- NULL once a later run of the file has not kept it
    parent INTEGER
);
CREATE INDEX successes_by_run ON successes (run_file) WHERE run_file IS NOT NULL;
CREATE INDEX successes_by_parent ON successes (parent) WHERE parent IS NOT NULL;

-- A success stays while a run, a supervisor or an output refers to it.
CREATE TRIGGER success_released AFTER UPDATE OF run_file, parent ON successes
WHEN new.run_file IS NULL AND new.parent IS NULL BEGIN
    DELETE FROM successes WHERE task = new.task AND NOT EXISTS (SELECT 1 FROM outputs WHERE made_by = new.task);
END;
CREATE TRIGGER output_made_again AFTER UPDATE OF made_by ON outputs WHEN old.made_by != new.made_by BEGIN
    UPDATE successes SET parent = parent WHERE task = old.made_by;
END;
CREATE TRIGGER success_deleted AFTER DELETE ON successes BEGIN
    UPDATE successes SET parent = NULL WHERE parent = old.task;
END;

-- Filling these tables from the tasks takes a look at their files, which the next controller does.
INSERT INTO meta SELECT 'files_unrecorded', 1 WHERE EXISTS (SELECT 1 FROM tasks);
INSERT INTO meta SELECT 'project', rtrim(rtrim(path, replace(path, '/', '')), '/')
FROM (SELECT json_extract(value, '$.path') AS path FROM meta WHERE key = 'home');
