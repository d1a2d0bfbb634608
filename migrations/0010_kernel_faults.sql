-- Each hour in which a host's kernel logged a kind of fault. The gate reads these for every host, so a
-- kernel that warns all the time must not add a row for each report.
CREATE TABLE kernel_faults (
    host_id  bigint NOT NULL,
    hour     timestamptz NOT NULL,
    kind     text NOT NULL,
    -- The last in that hour, and a kernel function in which one happened.
    time     timestamptz NOT NULL,
    function text,
    PRIMARY KEY (host_id, hour, kind)
);
