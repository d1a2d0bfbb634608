-- What the collector reads from a Prometheus, and how far it has come.
CREATE TABLE follows (
    name         text COLLATE "C" PRIMARY KEY,
    -- With its credentials.
    settings     jsonb NOT NULL,
    -- It comes from the collector's file.
    declared     boolean NOT NULL,
    -- The key of the stream that it gives each host.
    stream       text NOT NULL,
    -- The label that named its hosts in the last round.
    host_label   text,
    -- Where its history begins, and up to when nothing more will be asked.
    began        timestamptz NOT NULL,
    until        timestamptz NOT NULL,
    -- When it had first read and rolled up all that there was.
    caught_up_at timestamptz,
    -- Why its last round failed.
    problem      text,
    -- Its next round. A collector that begins one puts this off, as a lease.
    due          timestamptz NOT NULL DEFAULT now(),
    created_at   timestamptz NOT NULL DEFAULT now()
);

-- How far each host's followed stream is stored. It outlives the follow, so that one which is
-- added again stores nothing twice.
CREATE TABLE followed_streams (
    stream  text NOT NULL,
    -- What Prometheus's label calls the host, without a port.
    target  text NOT NULL,
    host_id bigint NOT NULL REFERENCES hosts ON DELETE CASCADE,
    until   timestamptz NOT NULL,
    PRIMARY KEY (stream, target)
) WITH (fillfactor = 50);

-- What each stream's figures are of, and in which unit. It outlives the follow too.
CREATE TABLE followed_meanings (
    stream  text PRIMARY KEY,
    meaning text NOT NULL
);

-- node_exporter's series describe a host up to `scraped_until`, and never past `agent_since`.
ALTER TABLE ledgers ADD agentless boolean NOT NULL DEFAULT false,
                    ADD scraped_until timestamptz, ADD agent_since timestamptz;
-- What an agentless machine calls itself, and so the name under which an agent would report.
ALTER TABLE hosts ADD node_name text COLLATE "C";
CREATE INDEX ON hosts (node_name) WHERE node_name IS NOT NULL;

CREATE VIEW host_events AS
SELECT h.name AS host, h.instance_type, e.time, e.kind, e.rollout_id AS rollout
FROM patch_events e JOIN hosts h ON h.id = e.host_id;
