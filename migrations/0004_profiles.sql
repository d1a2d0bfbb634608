-- Kernel profiles, as protobuf `Profile`s. They arrive a minute long, and are merged as they age.
CREATE TABLE profiles (
    host_id bigint NOT NULL,
    -- 0 as it arrived, and 1 more for each time that it was merged.
    level   smallint NOT NULL,
    start   timestamptz NOT NULL,
    finish  timestamptz NOT NULL,
    profile bytea NOT NULL
);
CREATE INDEX ON profiles (host_id, start);
CREATE INDEX ON profiles (level, start);
