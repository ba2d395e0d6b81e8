-- How much work a Spark application's jobs did. The columns are explained in model/applications.py.
ALTER TABLE applications ADD COLUMN first_job_core_seconds REAL;
ALTER TABLE executors ADD COLUMN lost_its_worker INTEGER NOT NULL DEFAULT 0;
ALTER TABLE job_stretches ADD COLUMN core_seconds REAL NOT NULL DEFAULT 0;
ALTER TABLE job_stretches ADD COLUMN least_seconds REAL NOT NULL DEFAULT 0;
-- Earlier records have only the executors, which are taken to have worked whenever a job ran.
UPDATE job_stretches SET (core_seconds, least_seconds) = (
    SELECT
        total(millicpus * (min(e.until, job_stretches.until) - max(e.since, job_stretches.since))) / 1000,
        total(millicpus * (min(e.until, job_stretches.until) - max(e.since, job_stretches.since)))
            / max(1, total(millicpus))
    FROM executors e
    WHERE e.application = job_stretches.application
        AND e.since < job_stretches.until AND e.until > job_stretches.since
);
-- What a worker cost beyond its time at its present price, because that price was another before.
ALTER TABLE workers ADD COLUMN surcharge REAL NOT NULL DEFAULT 0;
