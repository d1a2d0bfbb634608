-- Changes of a host's labels are events too.
ALTER TABLE patch_events DROP CONSTRAINT patch_events_kind_check;
CREATE INDEX ON patch_events (time) WHERE kind IN ('role_changed', 'relabelled');

-- The stored descriptions hold those of the past. Examining one of a host's finds them all.
UPDATE host_states s SET examined = false
FROM (SELECT host_id, max(time) AS time FROM host_states
      GROUP BY 1 HAVING count(DISTINCT description -> 'labels') > 1) changed
WHERE (s.host_id, s.time) = (changed.host_id, changed.time);
