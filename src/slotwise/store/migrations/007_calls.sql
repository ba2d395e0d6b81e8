-- Its client holds a service that was started on demand, and its tasks are of no use once that client has gone.
ALTER TABLE batches ADD COLUMN transient INTEGER NOT NULL DEFAULT 0;

-- The pickled functions and arguments of an Executor's calls, and what the calls gave. All are in pieces.
CREATE TABLE call_inputs (
    batch INTEGER NOT NULL,
    number INTEGER NOT NULL,
    position INTEGER NOT NULL,
    data BLOB NOT NULL,
    UNIQUE (batch, number, position)
);
CREATE TABLE call_results (
    task INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    position INTEGER NOT NULL,
    data BLOB NOT NULL,
    UNIQUE (task, attempt, position)
);
