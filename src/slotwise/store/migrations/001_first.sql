-- Instants are epoch seconds, durations seconds and sizes bytes. NULL is unknown, or no limit.

CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
INSERT INTO meta VALUES ('output_bytes', 0);

-- What a restart must finish or undo.
CREATE TABLE journal (pool TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (pool, key)) WITHOUT ROWID;

CREATE TABLE events (
    number INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    entity TEXT NOT NULL,
    id TEXT NOT NULL,  -- an attempt's is <task>.<attempt>
    event TEXT NOT NULL,
    detail TEXT
);
CREATE INDEX events_by_entity ON events (entity, id);

CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    source TEXT NOT NULL,
    submitted REAL NOT NULL,
    fail_fast INTEGER NOT NULL,
    accepted INTEGER NOT NULL DEFAULT 0,  -- a large batch is written in parts, and counts only once this is set
    key TEXT UNIQUE,  -- the client's, so that a submission is safe to repeat
    digest TEXT,
    parent INTEGER,  -- the supervisor that submitted it
    parent_attempt INTEGER,
    run_file TEXT,  -- set by `slotwise run`
    run_ended INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX unaccepted_batches ON batches (id) WHERE NOT accepted;
CREATE INDEX batches_by_run ON batches (run_file) WHERE run_file IS NOT NULL;
CREATE INDEX batches_by_parent ON batches (parent, digest) WHERE parent IS NOT NULL;

CREATE TABLE requests (id INTEGER PRIMARY KEY AUTOINCREMENT, batch INTEGER NOT NULL, body TEXT NOT NULL);
CREATE INDEX requests_by_batch ON requests (batch);

CREATE TABLE tasks (
    id INTEGER PRIMARY KEY,
    batch INTEGER NOT NULL,
    request INTEGER NOT NULL,
    name TEXT NOT NULL,
    status TEXT NOT NULL,
    priority INTEGER NOT NULL,
    blocked INTEGER NOT NULL,  -- it waits on other tasks
    command TEXT NOT NULL,  -- JSON, as are the next five, which are NULL when empty
    each_values TEXT,
    inputs TEXT,
    member_of TEXT,
    awaits TEXT,
    progress TEXT,
    submitted REAL NOT NULL,
    input_size INTEGER,
    not_before REAL,
    cancelled TEXT,  -- why, from when it is to be cancelled
    tries INTEGER NOT NULL DEFAULT 0,  -- of placement
    finished REAL,
    reason TEXT  -- why it last failed, or was skipped or cancelled
);
CREATE INDEX tasks_by_batch ON tasks (batch);

-- Counts by status, so that reading them does not take longer with more tasks. Batch 0 is the total.
CREATE TABLE tallies (batch INTEGER, status TEXT, count INTEGER NOT NULL, PRIMARY KEY (batch, status)) WITHOUT ROWID;
CREATE TRIGGER tally_insert AFTER INSERT ON tasks BEGIN
    INSERT INTO tallies VALUES (new.batch, new.status, 1), (0, new.status, 1)
    ON CONFLICT (batch, status) DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER tally_update AFTER UPDATE OF batch, status ON tasks BEGIN
    UPDATE tallies SET count = count - 1 WHERE batch IN (old.batch, 0) AND status = old.status;
    INSERT INTO tallies VALUES (new.batch, new.status, 1), (0, new.status, 1)
    ON CONFLICT (batch, status) DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER tally_delete AFTER DELETE ON tasks BEGIN
    UPDATE tallies SET count = count - 1 WHERE batch IN (old.batch, 0) AND status = old.status;
END;

-- Committed before it is sent, and deleted when it has ended or come back.
CREATE TABLE assignments (
    key INTEGER PRIMARY KEY,
    task INTEGER NOT NULL,
    worker TEXT NOT NULL,
    given TEXT NOT NULL,
    time REAL NOT NULL
);

CREATE TABLE attempts (
    task INTEGER,
    attempt INTEGER,
    worker TEXT NOT NULL,
    pool TEXT NOT NULL,
    start REAL NOT NULL,
    millicpus INTEGER NOT NULL,  -- these five are what it was given
    memory INTEGER,
    gpus INTEGER NOT NULL,
    gpu_type TEXT,
    time REAL,
    complete REAL,  -- NULL while it runs
    exit INTEGER,
    cause TEXT,
    run_time REAL,  -- these three were measured
    peak_memory INTEGER,
    cpu_time REAL,
    evidence TEXT,
    PRIMARY KEY (task, attempt)
) WITHOUT ROWID;

CREATE TABLE output (
    number INTEGER PRIMARY KEY,
    task INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    stream INTEGER NOT NULL,
    position INTEGER NOT NULL,
    data BLOB NOT NULL,
    UNIQUE (task, attempt, stream, position)
);
CREATE TRIGGER output_insert AFTER INSERT ON output BEGIN
    UPDATE meta SET value = value + length(new.data) WHERE key = 'output_bytes';
END;
CREATE TRIGGER output_delete AFTER DELETE ON output BEGIN
    UPDATE meta SET value = value - length(old.data) WHERE key = 'output_bytes';
END;

-- Finished tasks whose records have not been pushed yet.
CREATE TABLE outbox (task INTEGER PRIMARY KEY);

CREATE TABLE workers (
    id TEXT PRIMARY KEY,
    pool TEXT NOT NULL,
    price REAL NOT NULL,
    requested REAL NOT NULL,
    ready REAL,
    closed REAL,
    stopped REAL,
    reason TEXT,  -- why it stopped
    job TEXT,
    host TEXT,
    identity TEXT,  -- a hash of an agent's secret, or a Spark worker's own id
    size TEXT,
    expires REAL,
    lease REAL,
    idle_since REAL
);
CREATE INDEX workers_by_identity ON workers (identity) WHERE identity IS NOT NULL;
CREATE INDEX workers_by_job ON workers (pool, job) WHERE job IS NOT NULL;

CREATE TABLE pools (
    name TEXT PRIMARY KEY,
    status TEXT,  -- JSON: as of its last tick; NULL once the configuration no longer has it
    memory TEXT  -- JSON: its policy's
) WITHOUT ROWID;

-- A row when any figure has changed; each holds until the pool's next.
CREATE TABLE samples (
    time REAL NOT NULL,
    pool TEXT NOT NULL,
    workload TEXT NOT NULL,
    slots INTEGER NOT NULL,
    workers INTEGER NOT NULL,
    busy INTEGER NOT NULL,
    demand INTEGER NOT NULL,  -- workers, beyond the live ones
    waiting INTEGER NOT NULL,
    cpus_used REAL NOT NULL,
    waiting_cpus REAL NOT NULL
);
CREATE INDEX samples_by_pool ON samples (pool);

CREATE TABLE decisions (
    time REAL NOT NULL,
    pool TEXT NOT NULL,
    slots INTEGER NOT NULL,
    target INTEGER NOT NULL,
    stop TEXT NOT NULL,  -- JSON
    reason TEXT NOT NULL,
    dry_run INTEGER NOT NULL
);

-- A bounded summary for each kind, of its memory or its run time.
CREATE TABLE learned (
    topic TEXT,
    kind TEXT,
    summary BLOB NOT NULL,
    updated REAL NOT NULL,
    PRIMARY KEY (topic, kind)
) WITHOUT ROWID;
