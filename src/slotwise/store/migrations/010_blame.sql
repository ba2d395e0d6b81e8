-- For a skipped task: the task whose failure or cancellation it was skipped for.
ALTER TABLE tasks ADD COLUMN blamed INTEGER;
-- Earlier formats have that only in the sentence, where the id follows these words.
UPDATE tasks SET blamed = CAST(substr(reason, length('it comes after task ') + 1) AS INTEGER)
WHERE status = 'skipped' AND reason GLOB 'it comes after task [0-9]*';

-- What recent calls of `/v1/retry` answered, so that a repeat gets the same answer and does nothing.
CREATE TABLE retry_answers (key TEXT PRIMARY KEY, time REAL NOT NULL, answer TEXT NOT NULL);
