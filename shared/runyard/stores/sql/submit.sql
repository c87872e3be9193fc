-- Inserts runs in the order given, with one outbox row for each target. All or nothing.
--
-- Returns JSON: {enqueued_on, places, outbox: {target: its row's mark}, stored: {index: run}}.
-- `places` has null for each run that was there already, under its id (the call is being repeated)
-- or its key; `stored` has those runs. A refusal is raised as RY001 (no such target), RY002 (no
-- such flow) or RY003 (a key with other inputs), with the run's index as the message.
--
-- `_call` is for awaiting.sql, and null within a longer transaction.
--
-- `migrate` also makes submit_runs_fresh of this, for rows that cannot be there already.
CREATE OR REPLACE FUNCTION submit_runs(
    _owner text, _runs json, _count int, _checks jsonb, _call bigint, _relay_after float8)
RETURNS text LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
SET enable_hashagg = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    wanted jsonb;
    registered boolean;
    enqueued timestamptz := clock_timestamp();
    ids uuid[];
    places bigint[];
    marks json;
    stored json;
    conflict bigint;
    found_again bigint;
    locked text;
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

    WITH inserted AS (
        INSERT INTO run (id, flow, target, mode, priority, run_as, account, requires, timeout, key,
                         batch, parent_id, inputs, asked_timeout, depth, owner, enqueued_on, waiting_since)
        SELECT id, flow, target, coalesce(mode, 'unattended'), coalesce(priority, 'normal'), run_as,
               account, coalesce(requires, '{}'), timeout, key, batch, parent_id, inputs, timeout,
               depth, _owner, enqueued, enqueued
        FROM json_to_recordset(_runs) AS given(
            id uuid, flow text, target text, mode text, priority text, run_as text, account text,
            requires text[], timeout float8, key text, batch text, parent_id uuid, inputs json,
            depth int)
        ON CONFLICT DO NOTHING -- unless fresh
        RETURNING id, target, place
    ), noted AS (
        INSERT INTO outbox (due, target, run_ids)
        SELECT enqueued + make_interval(secs => _relay_after), target, array_agg(id)
        FROM inserted GROUP BY target
        RETURNING target, concat(id, run_ids[1]) AS mark
    )
    SELECT array_agg(id), array_agg(place), (SELECT json_object_agg(target, mark) FROM noted)
    INTO ids, places, marks FROM inserted;

    IF cardinality(ids) IS DISTINCT FROM _count THEN
        SELECT array_agg(place ORDER BY ordinality) INTO places
        FROM ROWS FROM (json_to_recordset(_runs) AS (id uuid)) WITH ORDINALITY AS given
        FULL JOIN unnest(ids, places) AS inserted(id, place) USING (id);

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
        WHERE places[ordinality] IS NULL;
        IF conflict IS NOT NULL THEN
            RAISE SQLSTATE 'RY003' USING MESSAGE = conflict;
        END IF;
        -- A run that had one of the keys has been deleted meanwhile. The next pass adds what is
        -- missing, and leaves what this one has added to the relay.
        IF found_again + coalesce(cardinality(ids), 0) < _count THEN
            RETURN submit_runs(_owner, _runs, _count, _checks, _call, _relay_after);
        END IF;
    END IF;

    IF _call IS NOT NULL THEN
        FOR n IN 0 .. jsonb_array_length(_checks) - 1 LOOP
            locked := pg_advisory_xact_lock_shared(submit_lock(_checks -> n ->> 'target'));
        END LOOP;
        locked := pg_advisory_xact_lock(_call);
    END IF;
    RETURN json_build_object(
        'enqueued_on', enqueued, 'places', places, 'outbox', marks, 'stored', stored);
END $$;
