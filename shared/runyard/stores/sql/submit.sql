-- Inserts runs in the order given, with one outbox row for each target. All or nothing.
--
-- Returns JSON: {enqueued_on, stored: {index: run}}. `stored` has the runs that were there already,
-- under their id (the call is being repeated) or their key. A refusal is raised as RY001 (no such
-- target), RY002 (no such flow) or RY003 (a key with other inputs), with the run's index as the
-- message.
--
-- It announces the mark of its outbox rows and each run's rank, which is null for a stored one.
-- `_call` and `_early` are for that: see awaiting.sql. Within a longer transaction `_call` is
-- null, and the runs are left to the relay.
--
-- `migrate` also makes submit_runs_fresh of this, for rows that cannot be there already.
CREATE OR REPLACE FUNCTION submit_runs(
    _owner text, _runs json, _count int, _checks jsonb, _call bigint, _early boolean,
    _relay_after float8)
RETURNS text LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
SET enable_hashagg = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    wanted jsonb;
    registered boolean;
    enqueued timestamptz := clock_timestamp();
    ranks bigint[];
    its_mark text;
    inserted_ranks bigint[];
    stored json;
    conflict bigint;
    found_again bigint;
    announced text;
BEGIN
    FOR n IN 0 .. jsonb_array_length(_checks) - 1 LOOP
        wanted := _checks -> n;
        -- The shared lock keeps the group from being deleted, and does not block other producers.
        SELECT (SELECT true FROM flow WHERE flow.name = wanted ->> 'flow') INTO registered
        FROM machine_group WHERE name = wanted ->> 'target' FOR KEY SHARE;
        IF NOT FOUND THEN
            RAISE SQLSTATE 'RY001' USING MESSAGE = wanted -> 'index';
        ELSIF registered IS NULL AND wanted ->> 'flow' IS NOT NULL THEN
            IF EXISTS (SELECT FROM machine WHERE group_name = wanted ->> 'target') THEN
                RAISE SQLSTATE 'RY002' USING MESSAGE = wanted -> 'index';
            END IF;
        END IF;
    END LOOP;

    FOR n IN 1 .. _count LOOP
        ranks[n] := nextval('run_rank_seq');
    END LOOP;
    -- A call may be repeated, and a rank given again after a commit that was lost.
    its_mark := concat(_call, ':', ranks[1]);
    IF _early THEN
        announced := announce_runs(_call, _checks, its_mark, ranks);
    END IF;

    WITH inserted AS (
        INSERT INTO run (id, rank, flow, target, mode, priority, run_as, account, requires, timeout,
                         key, batch, parent_id, inputs, asked_timeout, depth, owner, enqueued_on,
                         waiting_since)
        SELECT id, ranks[ordinality], flow, target, coalesce(mode, 'unattended'),
               coalesce(priority, 'normal'), run_as, account, coalesce(requires, '{}'), timeout,
               key, batch, parent_id, inputs, timeout, depth, _owner, enqueued, enqueued
        FROM ROWS FROM (json_to_recordset(_runs) AS (
            id uuid, flow text, target text, mode text, priority text, run_as text, account text,
            requires text[], timeout float8, key text, batch text, parent_id uuid, inputs json,
            depth int)) WITH ORDINALITY
        ON CONFLICT DO NOTHING -- unless fresh
        RETURNING id, target, rank
    ), noted AS (
        INSERT INTO outbox (due, target, run_ids, mark)
        SELECT enqueued + make_interval(secs => _relay_after), target, array_agg(id), its_mark
        FROM inserted GROUP BY target
    )
    SELECT array_agg(rank) INTO inserted_ranks FROM inserted;

    IF cardinality(inserted_ranks) IS DISTINCT FROM _count THEN
        SELECT array_agg(inserted.rank ORDER BY rank_given) INTO ranks
        FROM unnest(ranks) AS rank_given
        FULL JOIN unnest(inserted_ranks) AS inserted(rank) ON rank = rank_given;

        SELECT json_object_agg(ordinality - 1, first), count(*),
               min(ordinality - 1) FILTER (WHERE first.inputs::jsonb <> given.inputs::jsonb)
        INTO stored, found_again, conflict
        FROM ROWS FROM (json_to_recordset(_runs) AS (id uuid, flow text, key text, inputs json))
            WITH ORDINALITY AS given,
        LATERAL (
            SELECT * FROM run WHERE id = given.id
            UNION ALL
            SELECT * FROM run WHERE owner = _owner AND flow = given.flow AND key = given.key
            LIMIT 1
        ) AS first
        WHERE ranks[ordinality] IS NULL;
        IF conflict IS NOT NULL THEN
            RAISE SQLSTATE 'RY003' USING MESSAGE = conflict;
        END IF;
        -- A run that had one of the keys has been deleted meanwhile. The next pass adds what is
        -- missing, and leaves what this one has added to the relay.
        IF found_again + coalesce(cardinality(inserted_ranks), 0) < _count THEN
            RETURN submit_runs(_owner, _runs, _count, _checks, _call, false, _relay_after);
        END IF;
    END IF;

    IF _call IS NOT NULL AND NOT _early THEN
        announced := announce_runs(_call, _checks, its_mark, ranks);
    END IF;
    RETURN json_build_object('enqueued_on', enqueued, 'stored', stored);
END $$;
