ALTER TABLE tokens DROP CONSTRAINT tokens_scope_check,
    ADD CONSTRAINT tokens_scope_check CHECK (scope IN ('ingest', 'read', 'rollout', 'admin'));

-- A rollout that hands out permits.
CREATE TABLE starts (
    rollout_id   text COLLATE "C" PRIMARY KEY REFERENCES rollouts ON DELETE CASCADE,
    -- What was asked for, and the order that was drawn for it.
    terms        jsonb NOT NULL,
    course       jsonb NOT NULL,
    started_at   timestamptz NOT NULL DEFAULT now(),
    -- Why it is paused.
    paused       text,
    rolling_back boolean NOT NULL DEFAULT false,
    -- Rises with each change of it or of its leases.
    revision     bigint NOT NULL DEFAULT 1,
    -- Its next step as last worked out, which is enough to say no.
    step          jsonb,
    step_revision bigint NOT NULL DEFAULT 0,
    step_at       timestamptz,
    done_at       timestamptz
);

-- The hosts that may be away just now. The journal has those that were.
CREATE TABLE leases (
    host_id     bigint PRIMARY KEY REFERENCES hosts ON DELETE CASCADE,
    rollout_id  text COLLATE "C" NOT NULL REFERENCES starts ON DELETE CASCADE,
    cluster     text UNIQUE,
    -- The boot in which it was granted, and whether a database was seen then.
    boot_id     text NOT NULL,
    was_serving boolean NOT NULL,
    rolls_back  boolean NOT NULL,
    granted_at  timestamptz NOT NULL DEFAULT now(),
    -- When it was last told to go, and when it was last seen to be up.
    asked_at    timestamptz NOT NULL DEFAULT now(),
    up_at       timestamptz NOT NULL DEFAULT now()
);
