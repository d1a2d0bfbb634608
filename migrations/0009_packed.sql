-- Measurements are stored packed, which SQL cannot do. So the tables that hold them as protobuf are set
-- aside here, and the collector moves their rows over before it serves (store/src/upgrade.rs).
CREATE TABLE unpacked (
    name         text PRIMARY KEY,
    -- The table that its rows go to.
    parent       text NOT NULL,
    -- The rows of hosts up to this id have been moved.
    done_through bigint NOT NULL DEFAULT 0,
    -- Hosts' minutes before this are missing from their instance type's.
    merged_since timestamptz NOT NULL
);

DO $$
DECLARE
    since timestamptz := CASE WHEN EXISTS (SELECT FROM cursors WHERE minutes_merged < minutes_written)
        THEN now() + interval '1 day'
        ELSE (SELECT date_trunc('minute', time) + interval '1 minute' FROM merged_since) END;
    old record;
BEGIN
    DELETE FROM instance_type_minutes WHERE start < since;
    -- Citus passes a statement's whole text on to its workers, so each is executed by itself.
    FOR old IN SELECT c.relname AS name, p.relname AS parent
               FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid JOIN pg_class p ON p.oid = inhparent
               WHERE inhparent IN ('reports'::regclass, 'minutes'::regclass, 'hours'::regclass) LOOP
        EXECUTE format('ALTER TABLE %I DETACH PARTITION %I', old.parent, old.name);
        EXECUTE format('ALTER TABLE %I RENAME TO %I', old.name, 'unpacked_' || old.name);
        INSERT INTO unpacked VALUES ('unpacked_' || old.name, old.parent, 0, since);
    END LOOP;
    FOR old IN SELECT unnest(ARRAY['instance_type_minutes', 'instance_type_hours']) AS name LOOP
        EXECUTE format('ALTER TABLE %I RENAME TO %I', old.name, 'unpacked_' || old.name);
        INSERT INTO unpacked VALUES ('unpacked_' || old.name, old.name, 0, since);
    END LOOP;
    -- With its new name, a collector that still runs an earlier release can neither read nor write it.
    FOR old IN SELECT unnest(ARRAY['reports', 'minutes', 'hours']) AS name LOOP
        EXECUTE format('ALTER TABLE %I RENAME totals TO packed', old.name);
    END LOOP;
END $$;

DROP TABLE merged_since;
ALTER TABLE cursors DROP minutes_merged;

-- What each commit of reports adds to an instance type's minute. A job adds these to the two tables below.
CREATE TABLE instance_type_parts (
    instance_type text COLLATE "C" NOT NULL,
    start         timestamptz NOT NULL,
    packed        bytea NOT NULL
);
ALTER TABLE instance_type_parts ALTER packed SET STORAGE EXTERNAL;
CREATE INDEX ON instance_type_parts (instance_type, start);

CREATE TABLE instance_type_minutes (LIKE instance_type_parts INCLUDING STORAGE, PRIMARY KEY (instance_type, start));
CREATE TABLE instance_type_hours (LIKE instance_type_minutes INCLUDING ALL);

-- Their latest rows are replaced all the time. By default, vacuum would wait until a fifth of all were dead.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['instance_type_parts', 'instance_type_minutes', 'instance_type_hours'] LOOP
        EXECUTE format('ALTER TABLE %I SET (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0,
                                            autovacuum_vacuum_threshold = 500)', name);
    END LOOP;
END $$;

-- Verdicts read these, so they stay in the row however many streams a host has.
ALTER TABLE hours ALTER streams SET STORAGE MAIN, ALTER host_metrics SET STORAGE MAIN,
    ALTER stream_metrics SET STORAGE MAIN;
