-- A check of one rollout's gate that a person has set aside for a time.
CREATE TABLE waivers (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    rollout_id text COLLATE "C" NOT NULL REFERENCES rollouts ON DELETE CASCADE,
    check_name text NOT NULL,
    selector   jsonb NOT NULL,
    until      timestamptz NOT NULL,
    reason     text NOT NULL,
    -- The name of the token that set it.
    actor      text NOT NULL
);
