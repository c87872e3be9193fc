-- Inserts runs in the order given. All or nothing.
--
-- `_parts` is [{target, flow, index, ids}]: the runs by target and flow, with the index of the
-- first. Each part is checked, and gets an outbox row. A null flow is not checked.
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
    _owner text, _runs json, _count int, _parts jsonb, _call bigint, _early boolean,
    _relay_after float8)
RETURNS text LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    wanted jsonb;
    registered boolean;
    enqueued timestamptz := clock_timestamp();
    ranks bigint[];
    its_mark text;
    inserted int;
    stored json;
    conflict bigint;
    announced text;
BEGIN
    FOR n IN 0 .. jsonb_array_length(_parts) - 1 LOOP
        wanted := _parts -> n;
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
        announced := announce_runs(_call, _parts, its_mark, ranks);
    END IF;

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
    ;
    GET DIAGNOSTICS inserted = ROW_COUNT;

    FOR n IN 0 .. jsonb_array_length(_parts) - 1 LOOP
        EXIT WHEN inserted = 0;
        INSERT INTO outbox (due, target, run_ids, mark)
        VALUES (enqueued + make_interval(secs => _relay_after), _parts -> n ->> 'target',
                (_parts -> n ->> 'ids')::uuid[], its_mark);
    END LOOP;

    IF inserted < _count THEN
        SELECT array_agg(CASE WHEN is_new THEN rank END ORDER BY ordinality),
               json_object_agg(ordinality - 1, first) FILTER (WHERE NOT is_new),
               min(ordinality - 1) FILTER (
                   WHERE NOT is_new AND first.inputs::jsonb <> given.inputs::jsonb)
        INTO ranks, stored, conflict
        FROM ROWS FROM (json_to_recordset(_runs) AS (id uuid, flow text, key text, inputs json))
            WITH ORDINALITY AS given,
        LATERAL (
            SELECT * FROM run WHERE id = given.id
            UNION ALL
            SELECT * FROM run WHERE owner = _owner AND flow = given.flow AND key = given.key
            LIMIT 1
        ) AS first, LATERAL (SELECT rank = ranks[ordinality]) AS this(is_new);
        IF conflict IS NOT NULL THEN
            RAISE SQLSTATE 'RY003' USING MESSAGE = conflict;
        END IF;
        -- A run that had one of the keys has been deleted meanwhile. The next pass adds what is
        -- missing, and leaves what this one has added to the relay.
        IF cardinality(ranks) IS DISTINCT FROM _count THEN
            RETURN submit_runs(_owner, _runs, _count, _parts, _call, false, _relay_after);
        END IF;
    END IF;

    IF _call IS NOT NULL AND NOT _early THEN
        announced := announce_runs(_call, _parts, its_mark, ranks);
    END IF;
    RETURN json_build_object('enqueued_on', enqueued, 'stored', stored);
END $$;
