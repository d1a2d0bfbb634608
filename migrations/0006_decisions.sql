-- The cost that is allowed on hosts with some labels: in any rollout, or accepted for one.
CREATE TABLE allowances (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    rollout_id     text COLLATE "C" REFERENCES rollouts ON DELETE CASCADE,
    selector       jsonb NOT NULL,
    max_change_pct double precision NOT NULL,
    floor_us       double precision,
    reason         text,
    -- The name of the token that set it.
    actor          text NOT NULL,
    set_at         timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX ON allowances (coalesce(rollout_id, ''), md5(selector::text));

ALTER TABLE rollouts
    -- Why it was dismissed, and how many hosts had the patch then.
    ADD dismissed       text,
    ADD dismissed_hosts bigint,
    -- The gate's latest answer at the stored policy, and when it was asked.
    ADD standing        jsonb,
    ADD standing_at     timestamptz,
    -- The decision that the timeline and subscribers last heard.
    ADD announced       text;

-- What people decided about a rollout, and each change of its gate's answer.
CREATE TABLE journal (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    rollout_id text COLLATE "C" NOT NULL REFERENCES rollouts ON DELETE CASCADE,
    time       timestamptz NOT NULL DEFAULT now(),
    kind       text NOT NULL,
    -- The name of a token. Null for the collector itself.
    actor      text,
    text       text NOT NULL
);
CREATE INDEX ON journal (rollout_id, id);
CREATE INDEX ON alerts ((finding ->> 'rollout'));

ALTER TABLE marks ADD id bigint GENERATED ALWAYS AS IDENTITY;

-- Set for a message about a rollout's gate.
ALTER TABLE deliveries ADD rollout_id text COLLATE "C";

CREATE TABLE sessions (
    -- Of the cookie, hashed as a token is.
    hash       bytea PRIMARY KEY,
    -- Of the token that signed in, whose rights the session has for as long as the token does.
    token_hash bytea NOT NULL,
    expires_at timestamptz NOT NULL
);
