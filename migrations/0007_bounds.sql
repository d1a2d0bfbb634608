-- Each instance type's merged minutes, so that a query's cost does not grow with its hosts.
CREATE TABLE instance_type_minutes (LIKE instance_type_hours INCLUDING ALL);
-- They change several times and are gone within a day, so they are not worth compressing.
ALTER TABLE instance_type_minutes ALTER totals SET STORAGE EXTERNAL;

-- The ordinal up to which a host's minutes were merged there, or were passed over for good.
ALTER TABLE cursors ADD minutes_merged bigint NOT NULL DEFAULT 0;
UPDATE cursors SET minutes_merged = minutes_written;

-- No minute that starts after this was passed over. Ten minutes allow for collectors' clocks.
CREATE TABLE merged_since (time timestamptz NOT NULL);
INSERT INTO merged_since
SELECT CASE WHEN EXISTS (SELECT FROM cursors) THEN now() + interval '10 minutes' ELSE 'epoch' END;

-- When a stream of the host last had more names or tags than are kept apart, and which.
ALTER TABLE hosts ADD folded_at timestamptz, ADD folded_stream text;

-- When any collector last finished a round of each job that runs all the time.
CREATE TABLE heartbeats (
    job  text PRIMARY KEY,
    time timestamptz NOT NULL
);

-- When the host last came back from a silence, during which no rollup was owed to it.
ALTER TABLE ledgers ADD resumed_at timestamptz;
