-- Starting and ending attempts.
--
-- A plan made while a table was nearly empty is kept after a bulk submit has filled it. So
-- sequential scans are off, and joins say `BETWEEN x AND x` for `= x`, which rules out a scan of the
-- whole index too. The one plan left looks each row up by its key, in the order given.

-- Ends one attempt, and decides whether the run ends with it. `_outcome` is one of:
--   succeeded, canceled
--   failed    retried while retries are left, unless they are `selective`
--   transient a failure that its flow names in `retry_on`
--   unlisted  one that it does not name there
--   refused   a failure that a retry would not mend
--   lost      its agent is gone and the outcome is unknown; retried like a failure
--   released  stopped by an agent that could not renew its lease; costs no retry
-- Only the running attempt can end the run. Repeating a call changes nothing.
CREATE OR REPLACE FUNCTION end_attempt(
    _id uuid, _attempt int, _outcome text, _output json, _code text, _message text)
RETURNS void LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    r run;
    lost_on text;
    ending text := CASE WHEN _outcome IN ('succeeded', 'canceled') THEN _outcome ELSE 'failed' END;
    cause text := concat_ws(': ', _code, _message);
    comes_back boolean;
    due timestamptz := clock_timestamp();
BEGIN
    SELECT * INTO r FROM run WHERE id = _id FOR NO KEY UPDATE;

    IF r.state IS DISTINCT FROM 'running' OR r.attempt <> _attempt THEN
        SELECT max(actor) INTO lost_on FROM run_event
        WHERE run_id = _id AND attempt = _attempt AND event IN ('lost', 'late_result')
        HAVING bool_and(event = 'lost');
        IF lost_on IS NULL OR _outcome = 'lost' THEN
            RETURN;
        ELSIF _outcome = 'released' THEN
            UPDATE run SET retries_used = greatest(retries_used - 1, 0) WHERE id = _id;
        ELSE
            UPDATE run SET late_result = json_build_object(
                'attempt', _attempt, 'state', ending, 'output', _output,
                'error_code', _code, 'error_message', _message)
            WHERE id = _id;
        END IF;
        INSERT INTO run_event (run_id, event, actor, attempt, detail)
        VALUES (_id, 'late_result', lost_on, _attempt, coalesce(nullif(cause, ''), ending));
        RETURN;
    END IF;

    IF _outcome = 'lost' THEN
        INSERT INTO run_event (run_id, event, actor, attempt, detail)
        VALUES (_id, 'lost', r.machine, _attempt, _message);
    END IF;

    comes_back := _outcome = 'released'
        OR r.retries_used < r.retries AND (
            _outcome = 'transient' OR _outcome IN ('failed', 'lost') AND r.selective IS NOT TRUE);
    IF r.stop_reason = 'canceled' AND (comes_back OR _outcome = 'lost') THEN
        comes_back := false;
        ending := 'canceled';
    END IF;

    IF NOT comes_back THEN
        UPDATE run SET state = ending, output = _output, error_code = _code,
            error_message = _message, completed_on = clock_timestamp(), stop_reason = NULL,
            version = version + 1
        WHERE id = _id;
        IF ending = 'failed' THEN
            INSERT INTO fleet_event (message, regarding) VALUES ('RunFailed', _id);
        END IF;
        RETURN;
    END IF;

    IF _outcome <> 'released' THEN
        due := due + make_interval(
            secs => least(2 ^ least(r.retries_used, 10), 600) * (0.5 + random() / 2));
    END IF;
    INSERT INTO run_event (run_id, at, event, actor, attempt, detail)
    VALUES (_id, r.started_on, 'assigned', r.machine, _attempt, ''),
           (_id, clock_timestamp(), 'retried', r.machine, _attempt, cause);
    UPDATE run SET state = 'queued', machine = NULL, started_on = NULL, stop_reason = NULL,
        moved = NULL, progress = NULL, retry_at = due, waiting_since = due, version = version + 1,
        retries_used = retries_used + (_outcome <> 'released')::int
    WHERE id = _id;
END $$;

-- One turn of an agent's slot loop: records progress, ends and then starts. Returns what started.
--
-- Most arguments are lists in step, which are quicker to read than JSON objects: the successes; the
-- machines with their versions; and the starts, each `_on` one of those machines. A run starts only
-- if it has the version that was offered, and the machine is unchanged since the agent judged that
-- the run fits there. `_calls` are the calls that made those runs.
CREATE OR REPLACE FUNCTION take_turn(
    _worker uuid, _progress json, _succeeded uuid[], _attempts int[], _outputs json,
    _other_ends json, _machines text[], _machine_versions bigint[],
    _starts uuid[], _versions int[], _on int[], _calls bigint[])
RETURNS TABLE (
    start bigint, attempt int, run_as text, timeout float8, retryable boolean, inputs text)
LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    recorded int;
    unchanged text[];
    locked record;
    offered jsonb;
    their_group text;
    their_limits jsonb;
    waited text;
    held_back uuid[] := '{}';
BEGIN
    -- Machines are locked before runs, here as everywhere, and by name. The lock holds off a
    -- sign-out, maintenance or the loss of the machine until these starts are there for it to see.
    FOR n IN 1 .. cardinality(_machines) LOOP
        SELECT flows, group_name, (SELECT limits FROM machine_group WHERE name = group_name)
        INTO locked FROM machine
        WHERE name = _machines[n] AND version = _machine_versions[n] AND worker_id = _worker
            AND (SELECT lease_until FROM worker WHERE id = _worker) > clock_timestamp()
        FOR SHARE;
        CONTINUE WHEN NOT FOUND;
        unchanged[n] := _machines[n];
        -- These are the same for all of an agent's machines. `||` decompresses the flows, once.
        offered := coalesce(offered, locked.flows || '{}');
        their_group := locked.group_name;
        their_limits := locked.limits;
    END LOOP;

    IF _progress IS NOT NULL THEN
        UPDATE run SET progress = p.progress
        FROM json_to_recordset(_progress) AS p(id uuid, attempt int, progress json)
        WHERE run.id BETWEEN p.id AND p.id AND run.attempt = p.attempt
            AND run.started_on IS NOT NULL AND run.completed_on IS NULL;
    END IF;

    IF _succeeded <> '{}' THEN
        UPDATE run SET state = 'succeeded', output = e.output, completed_on = clock_timestamp(),
            stop_reason = NULL, version = run.version + 1
        FROM ROWS FROM (unnest(_succeeded), unnest(_attempts), json_array_elements(_outputs))
            AS e(id, attempt, output)
        WHERE run.id BETWEEN e.id AND e.id AND run.attempt = e.attempt
            AND run.started_on IS NOT NULL AND run.completed_on IS NULL;
        GET DIAGNOSTICS recorded = ROW_COUNT;
        IF recorded < cardinality(_succeeded) THEN
            PERFORM end_attempt(e.id, e.attempt, 'succeeded', e.output, NULL, NULL)
            FROM ROWS FROM (unnest(_succeeded), unnest(_attempts), json_array_elements(_outputs))
                AS e(id, attempt, output);
        END IF;
    END IF;

    IF _other_ends IS NOT NULL THEN
        PERFORM end_attempt(e.id, e.attempt, e.outcome, NULL, e.code, e.message)
        FROM json_to_recordset(_other_ends)
            AS e(id uuid, attempt int, outcome text, code text, message text);
    END IF;

    IF unchanged IS NOT NULL THEN
        waited := await_commits(_calls);
        IF their_limits <> '{}' THEN
            held_back := past_limits(their_group, their_limits, _starts);
        END IF;
        RETURN QUERY
        UPDATE run SET state = 'running', machine = unchanged[s.machine], attempt = run.attempt + 1,
            started_on = clock_timestamp(), version = run.version + 1,
            timeout = coalesce(run.asked_timeout, (offered -> run.flow ->> 'timeout')::float8),
            retries = (offered -> run.flow -> 'retries')::int,
            selective = (offered -> run.flow -> 'selective')::boolean,
            app_version = offered -> run.flow ->> 'version'
        FROM unnest(_starts, _versions, _on) WITH ORDINALITY AS s(id, version, machine, start)
        WHERE unchanged[s.machine] IS NOT NULL AND s.id <> ALL (held_back)
            AND run.id BETWEEN s.id AND s.id AND run.version = s.version
            AND run.started_on IS NULL AND run.completed_on IS NULL AND run.retry_at IS NULL
        RETURNING s.start, run.attempt, run.run_as, run.timeout,
            run.retries_used < run.retries AND run.selective IS NOT TRUE, run.inputs::text;
    END IF;
END $$;
