-- The rare reports that tell of a database's restart, an OOM kill or lost reports. They are kept
-- apart, so that the gate can look at every host without reading its measurements.
CREATE TABLE incidents (
    host_id           bigint NOT NULL,
    time              timestamptz NOT NULL,
    database_restarts integer NOT NULL,
    oom_kills         integer NOT NULL,
    lost_reports      integer NOT NULL
);
CREATE INDEX ON incidents (host_id, time);

-- The state has the fingerprint, boot and labels of the one before it, so it makes no event.
ALTER TABLE host_states ADD repeats boolean NOT NULL DEFAULT false;
UPDATE host_states s SET repeats = true
FROM (SELECT host_id, time, essence = lag(essence) OVER (PARTITION BY host_id ORDER BY time) AS repeats
      FROM host_states, jsonb_build_array(description -> 'fingerprint', description -> 'boot_id',
                                          description -> 'labels') essence) n
WHERE (s.host_id, s.time) = (n.host_id, n.time) AND n.repeats AND s.examined;
CREATE INDEX ON host_states (host_id, time) WHERE NOT repeats;

-- Series that came in one import share this time. Those already here count as one import.
ALTER TABLE imported_series ADD imported_at timestamptz NOT NULL DEFAULT now();
ALTER TABLE marks ADD made_at timestamptz NOT NULL DEFAULT now();
