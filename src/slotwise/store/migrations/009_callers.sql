-- The Executor that submitted it, the digest of its caller's environment, and what its calls' seeds come from.
ALTER TABLE batches ADD COLUMN client TEXT;
ALTER TABLE batches ADD COLUMN environment TEXT;
ALTER TABLE batches ADD COLUMN seed TEXT;
CREATE INDEX batches_by_client ON batches (client) WHERE client IS NOT NULL;

-- The files in the state folder's `objects` that a batch needs until its tasks have ended.
CREATE TABLE batch_objects (batch INTEGER, digest TEXT, PRIMARY KEY (batch, digest)) WITHOUT ROWID;

-- Format 7 stored the caller's environment with each call, and with each of Snakemake's jobs.
UPDATE tasks SET command = json_remove(command, '$.call.environment'),
    cancelled = iif(finished IS NULL, coalesce(cancelled, 'its Executor is of an earlier version'), cancelled)
WHERE json_type(command, '$.call') IS NOT NULL;
UPDATE tasks SET command = json_remove(command, '$.env')
WHERE finished IS NOT NULL AND json_extract(command, '$.run[1]') GLOB '*/.snakemake/tmp.*';
-- Those, and all that retention has deleted, are still in the file's free pages.
INSERT INTO meta SELECT 'needs_vacuum', 1 WHERE EXISTS (SELECT 1 FROM meta WHERE key = 'last_task');
