-- Only `reports`, `minutes` and `hours` grow with time and fleet size. They are append-only,
-- are never joined to another table by the collector, and are the ones that Citus distributes.

CREATE TABLE hosts (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name          text COLLATE "C" NOT NULL UNIQUE,
    -- The name its agent gives. It differs from `name` for a second machine under a taken name.
    claimed_name  text COLLATE "C" NOT NULL,
    instance_type text COLLATE "C",
    -- The agent's labels, with `host` and `instance_type` added so that one filter serves all.
    labels        jsonb NOT NULL,
    description   jsonb NOT NULL,
    -- The database hosts that its streams are about.
    observes      text[] NOT NULL DEFAULT '{}',
    first_seen    timestamptz NOT NULL,
    retired_at    timestamptz
);
CREATE INDEX ON hosts (claimed_name);
CREATE INDEX ON hosts (id) WHERE observes <> '{}';
CREATE INDEX ON hosts (coalesce(instance_type, ''), first_seen);

-- What ingest must know of a host. Every report updates it, so no changing column is indexed.
CREATE TABLE ledgers (
    host_id       bigint PRIMARY KEY REFERENCES hosts,
    -- Digest of the claimed name, agent id and boot id that may write as this host.
    holder        bytea NOT NULL UNIQUE,
    agent_id      text NOT NULL,
    boot_id       text NOT NULL,
    -- The sequence numbers stored, as ranges. They outlive the reports themselves.
    sequences     bytea NOT NULL,
    -- How many reports were stored, and so the ordinal of the last.
    stored        bigint NOT NULL DEFAULT 0,
    -- Digest of the newest report's description, and the times between which it has held.
    digest        bigint,
    digest_since  timestamptz,
    newest        timestamptz,
    last_seen     timestamptz NOT NULL,
    interval_ms   integer NOT NULL,
    clock_skew_ms bigint
) WITH (fillfactor = 50);

-- When each sender that waits for a taken name first asked for it.
CREATE TABLE claims (
    holder bytea PRIMARY KEY,
    asked  timestamptz NOT NULL
);
CREATE INDEX ON claims (asked);

-- How far each host's rows have been rolled up, as ordinals.
CREATE TABLE cursors (
    host_id         bigint PRIMARY KEY REFERENCES hosts,
    reports_rolled  bigint NOT NULL DEFAULT 0,
    minutes_written bigint NOT NULL DEFAULT 0,
    minutes_rolled  bigint NOT NULL DEFAULT 0,
    minutes_due     timestamptz NOT NULL,
    hours_due       timestamptz NOT NULL
) WITH (fillfactor = 70);

-- Partitioned by arrival, so that a report of any age has a partition and its full retention.
CREATE TABLE reports (
    host_id  bigint NOT NULL,
    ordinal  bigint NOT NULL,
    start    timestamptz NOT NULL,
    written  timestamptz NOT NULL,
    sequence bigint NOT NULL,
    -- A protobuf Measurements.
    totals   bytea NOT NULL
) PARTITION BY RANGE (written);
CREATE INDEX ON reports (host_id, ordinal, start);
ALTER TABLE reports ALTER totals SET STORAGE EXTERNAL;

-- Late reports add a further row for their minute or hour; readers merge the rows.
CREATE TABLE minutes (
    host_id        bigint NOT NULL,
    ordinal        bigint NOT NULL,
    start          timestamptz NOT NULL,
    written        timestamptz NOT NULL,
    millis         bigint NOT NULL,
    streams        text[] NOT NULL,
    host_metrics   real[] NOT NULL,
    stream_metrics real[] NOT NULL,
    -- One sample for each report.
    samples        bytea NOT NULL,
    totals         bytea NOT NULL
) PARTITION BY RANGE (written);
CREATE INDEX ON minutes (host_id, ordinal, start);
ALTER TABLE minutes ALTER samples SET STORAGE EXTERNAL, ALTER totals SET STORAGE EXTERNAL;

-- `ordinal` is that of the last minute rolled up with it. One sample for each five minutes.
CREATE TABLE hours (LIKE minutes INCLUDING STORAGE) PARTITION BY RANGE (start);
CREATE INDEX ON hours (host_id, start);

CREATE TABLE instance_type_hours (
    instance_type text COLLATE "C" NOT NULL,
    start         timestamptz NOT NULL,
    totals        bytea NOT NULL,
    PRIMARY KEY (instance_type, start)
);

-- A host's description at each change, and after each gap in its reports.
CREATE TABLE host_states (
    host_id     bigint NOT NULL,
    time        timestamptz NOT NULL,
    description jsonb NOT NULL,
    examined    boolean NOT NULL DEFAULT false,
    PRIMARY KEY (host_id, time)
);
CREATE INDEX ON host_states (host_id) WHERE NOT examined;

CREATE TABLE rollouts (
    id              text COLLATE "C" PRIMARY KEY,
    name            text NOT NULL,
    kind            text NOT NULL,
    started_at      timestamptz NOT NULL,
    -- When the collector last learned of a patch event, a mark or imported data for it.
    active_at       timestamptz NOT NULL DEFAULT now(),
    revision        bigint NOT NULL DEFAULT 1,
    judged_revision bigint NOT NULL DEFAULT 0,
    judged_at       timestamptz,
    judge_due       timestamptz NOT NULL DEFAULT now(),
    judgement       jsonb
);

CREATE TABLE patch_events (
    host_id    bigint NOT NULL REFERENCES hosts,
    time       timestamptz NOT NULL,
    kind       text NOT NULL CHECK (kind IN ('patched', 'joined', 'rolled_back', 'restarted')),
    rollout_id text COLLATE "C" REFERENCES rollouts ON DELETE CASCADE,
    changes    jsonb NOT NULL
);
CREATE INDEX ON patch_events (host_id, time);
CREATE INDEX ON patch_events (rollout_id);

CREATE TABLE marks (
    rollout_id text COLLATE "C" NOT NULL REFERENCES rollouts ON DELETE CASCADE,
    time       timestamptz NOT NULL,
    whole_day  boolean NOT NULL,
    selector   jsonb NOT NULL
);
CREATE UNIQUE INDEX ON marks (rollout_id, time, md5(selector::text));

CREATE TABLE steps (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- The host that reported the series, and the host that the series is about.
    host_id    bigint NOT NULL REFERENCES hosts,
    subject_id bigint NOT NULL REFERENCES hosts,
    metric     text NOT NULL,
    -- Empty for a metric of the host itself.
    stream     text NOT NULL,
    time       timestamptz NOT NULL,
    -- A patch event up to this time can be its cause.
    onset_end  timestamptz NOT NULL,
    -- The width of the points in which it was found.
    point_ms   bigint NOT NULL,
    before     double precision NOT NULL,
    after      double precision NOT NULL,
    -- Percent by which each canary moved across the step.
    canaries   jsonb NOT NULL,
    alerting   boolean NOT NULL,
    ended_at   timestamptz
);
CREATE UNIQUE INDEX ON steps (host_id, time, metric, md5(stream));
CREATE INDEX ON steps (subject_id, time);
CREATE INDEX ON steps (id) WHERE alerting AND ended_at IS NULL;

CREATE TABLE imported_series (
    id               bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- Digest of the labels, the metric and the unit.
    identity         bytea NOT NULL UNIQUE,
    labels           jsonb NOT NULL,
    metric           text NOT NULL,
    unit             text,
    higher_is_better boolean NOT NULL
);

CREATE TABLE imported_points (
    series_id bigint NOT NULL REFERENCES imported_series ON DELETE CASCADE,
    time      timestamptz NOT NULL,
    value     double precision NOT NULL,
    -- Tells apart the rows of one import that agree in time and value.
    run       integer NOT NULL,
    load      double precision,
    patch     text,
    PRIMARY KEY (series_id, time, value, run)
);

CREATE TABLE alerts (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- The cohort and the cause.
    key            text NOT NULL,
    finding        jsonb NOT NULL,
    started_at     timestamptz NOT NULL,
    updated_at     timestamptz NOT NULL,
    silenced_until timestamptz,
    resolved_at    timestamptz,
    resolution     text
);
CREATE UNIQUE INDEX ON alerts (md5(key)) WHERE resolved_at IS NULL;
CREATE INDEX ON alerts (resolved_at);

CREATE TABLE silences (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    selector  jsonb NOT NULL,
    comment   text,
    starts_at timestamptz NOT NULL DEFAULT now(),
    ends_at   timestamptz NOT NULL
);

CREATE TABLE webhooks (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name        text,
    -- It comes from the collector's file, where its name is its identity.
    declared    boolean NOT NULL,
    format      text NOT NULL,
    url         text NOT NULL,
    -- The signing secret, or PagerDuty's routing key.
    secret      text,
    severity    text NOT NULL,
    route       jsonb NOT NULL,
    disabled    boolean NOT NULL DEFAULT false,
    -- A collector is sending to it.
    busy_until  timestamptz NOT NULL DEFAULT '-infinity',
    -- Its rate limit, or its Retry-After.
    quiet_until timestamptz NOT NULL DEFAULT '-infinity',
    created_at  timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX ON webhooks (name) WHERE declared;

-- What each webhook has heard of each alert.
CREATE TABLE notices (
    webhook_id bigint NOT NULL REFERENCES webhooks ON DELETE CASCADE,
    alert_id   bigint NOT NULL REFERENCES alerts ON DELETE CASCADE,
    -- Fixed by the first message, since they are the alert's identity in Alertmanager.
    labels     jsonb NOT NULL,
    -- The finding as last heard. Null when the receiver must hear it afresh.
    told       jsonb,
    told_at    timestamptz NOT NULL,
    -- It has heard the resolution.
    closed     boolean NOT NULL,
    PRIMARY KEY (webhook_id, alert_id)
);
CREATE INDEX ON notices (alert_id) WHERE NOT closed;

-- The outbox, and the log of what left it.
CREATE TABLE deliveries (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    message_id   text NOT NULL DEFAULT 'msg_' || replace(gen_random_uuid()::text, '-', ''),
    webhook_id   bigint NOT NULL REFERENCES webhooks ON DELETE CASCADE,
    -- Null for a test.
    alert_id     bigint REFERENCES alerts ON DELETE CASCADE,
    -- As signed JSON. The other formats are made from it at each attempt.
    body         text NOT NULL,
    state        text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'delivered', 'failed')),
    attempts     integer NOT NULL DEFAULT 0,
    repeats      integer NOT NULL DEFAULT 0,
    -- The next attempt while it is pending, and the last one after that.
    due          timestamptz NOT NULL DEFAULT now(),
    last_outcome text,
    created_at   timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON deliveries (webhook_id, id);
CREATE INDEX ON deliveries (alert_id, webhook_id, id);
CREATE INDEX ON deliveries (webhook_id, alert_id, id) WHERE state = 'pending';

CREATE TABLE tokens (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name       text NOT NULL,
    -- SHA-256 of the SHA-256 of the token, which is random enough to need no salt.
    hash       bytea NOT NULL UNIQUE,
    scope      text NOT NULL CHECK (scope IN ('ingest', 'read', 'admin')),
    host       text,
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);
CREATE INDEX ON tokens (id) WHERE revoked_at IS NOT NULL;

-- When each job that only one collector should run is next due.
CREATE TABLE schedule (
    job text PRIMARY KEY,
    due timestamptz NOT NULL
);

-- The views below are for psql and Grafana, and keep their columns across releases.

CREATE VIEW host_metrics AS
SELECT h.name AS host, h.instance_type, r.resolution, r.start AS time, r.millis / 1000.0 AS seconds,
       r.host_metrics[1] AS cpu_busy_pct,
       r.host_metrics[7] AS cpu_user_pct,
       r.host_metrics[8] AS cpu_system_pct,
       r.host_metrics[11] AS cpu_steal_pct,
       r.host_metrics[12] AS cpu_hottest_core_pct,
       r.host_metrics[2] AS syscalls_per_second,
       r.host_metrics[14] AS context_switches_per_second,
       r.host_metrics[3] AS canary_syscall_ns
FROM (SELECT 'minute' AS resolution, host_id, start, millis, host_metrics FROM minutes
      UNION ALL
      SELECT 'hour', host_id, start, millis, host_metrics FROM hours) r
JOIN hosts h ON h.id = r.host_id;

CREATE VIEW stream_metrics AS
SELECT h.name AS host, h.instance_type, r.resolution, r.start AS time, r.millis / 1000.0 AS seconds,
       split_part(s.key, E'\x1f', 2) AS stream,
       split_part(s.key, E'\x1f', 1) AS source,
       nullif(split_part(s.key, E'\x1f', 3), '') AS about,
       jsonb_object((string_to_array(s.key, E'\x1f'))[4:]) AS tags,
       r.stream_metrics[o.at + 1] AS requests_per_second,
       r.stream_metrics[o.at + 2] AS mean_us,
       r.stream_metrics[o.at + 3] AS p50_us,
       r.stream_metrics[o.at + 4] AS p99_us,
       r.stream_metrics[o.at + 5] AS cpu_per_request_us
FROM (SELECT 'minute' AS resolution, host_id, start, millis, streams, stream_metrics FROM minutes
      UNION ALL
      SELECT 'hour', host_id, start, millis, streams, stream_metrics FROM hours) r
JOIN hosts h ON h.id = r.host_id
CROSS JOIN unnest(r.streams) WITH ORDINALITY s (key, n)
CROSS JOIN LATERAL (SELECT (s.n - 1) * cardinality(r.stream_metrics) / cardinality(r.streams)) o (at);

CREATE VIEW host_status AS
SELECT h.name AS host, h.instance_type, h.labels,
       h.description #>> '{fingerprint,kernel}' AS kernel,
       h.description #>> '{fingerprint,microcode}' AS microcode,
       (h.description #>> '{fingerprint,pti}')::boolean AS pti,
       h.first_seen, l.last_seen, l.stored AS reports
FROM hosts h JOIN ledgers l ON l.host_id = h.id;

CREATE VIEW rollout_impacts AS
SELECT r.id AS rollout, r.started_at, r.judged_at,
       i -> 'cohort' AS cohort,
       i ->> 'instance_type' AS instance_type,
       i ->> 'metric' AS metric,
       i ->> 'verdict' AS verdict,
       (i ->> 'change_pct')::double precision AS change_pct,
       (i #>> '{interval_pct,0}')::double precision AS low_pct,
       (i #>> '{interval_pct,1}')::double precision AS high_pct
FROM rollouts r CROSS JOIN jsonb_array_elements(r.judgement -> 'impacts') i;
