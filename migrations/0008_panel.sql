ALTER TABLE rollouts
    -- Some host still waits for it, so it is watched however long ago its last news came.
    ADD awaited      boolean NOT NULL DEFAULT false,
    -- Why it costs, who is next and what to do, as last worked out.
    ADD explanation  jsonb,
    ADD explained_at timestamptz;
UPDATE rollouts SET
    awaited = coalesce((judgement #>> '{progress,patched}')::bigint
                       BETWEEN 1 AND (judgement #>> '{progress,total}')::bigint - 1, false),
    explanation = (SELECT jsonb_object_agg(key, value) FROM jsonb_each(judgement)
                   WHERE key IN ('explanations', 'call_trees', 'forecast', 'advice')),
    explained_at = judged_at,
    judgement = judgement - '{explanations,call_trees,forecast,advice,health,coverage,read}'::text[];
-- Each verdict is reached again, with every check, before the gate next answers for it.
UPDATE rollouts SET revision = revision + 1;

-- The name of the token that retired a host. Null if it was retired for being silent.
ALTER TABLE hosts ADD retired_by text;
UPDATE hosts SET retired_by = 'unknown' WHERE retired_at IS NOT NULL;

-- Rises whenever a host's rows get other ordinals, so that collectors read them afresh.
ALTER TABLE cursors ADD generation bigint NOT NULL DEFAULT 0;
