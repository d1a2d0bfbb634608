-- The other hosts that a token which is bound to one host may send timings about, as patterns.
-- Each keeps those that its host has timed so far.
ALTER TABLE tokens ADD about text[] NOT NULL DEFAULT '{}';
UPDATE tokens t SET about = ARRAY(SELECT DISTINCT unnest(observes) FROM hosts WHERE claimed_name = t.host COLLATE "C")
WHERE host IS NOT NULL;

-- The hosts that keep losing timings, so that the gate finds them without reading every description.
CREATE INDEX ON hosts (id) WHERE description -> 'unavailable' ? 'timings';
