-- One turn of a job worker: records plain successes, then claims up to `_room` jobs in order.
--
-- `_handlers` is [{name, type, cap, floor}]. Nothing below a handler's floor is looked at, so the
-- dead index entries that an old snapshot keeps are passed once a tick, not once a turn.
-- `_calls` are the enqueues that the worker has heard of since its last turn.
-- A last row with no id says what else happened: `sequence` is the lowest that was made ready,
-- `attempt` counts jobs that were ready but locked by someone else, and `recurs` is false if the
-- worker has to rejoin. See attempts.sql on BETWEEN.
CREATE OR REPLACE FUNCTION take_job_turn(
    _worker uuid, _generation int, _successes json, _handlers json, _capped boolean, _room int,
    _calls bigint[])
RETURNS TABLE (
    id text, attempt int, handler text, sequence bigint, data text, recurs boolean)
LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET enable_hashagg = off SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    arrived timestamptz := clock_timestamp();
    may_claim boolean;
    unsettled uuid[];
    woken bigint;
    capped record;
    room bigint;
    rooms jsonb := '{}';
    names text[];
    types int[];
    firsts bigint[];
    counts bigint[];
    wanted bigint;
    claimed bigint := 0;
    waited text;
BEGIN
    -- The lock holds off the worker's retirement, or its rejoining, until these starts are there.
    SELECT generation = _generation AND lease_until > clock_timestamp() INTO may_claim
    FROM worker WHERE id = _worker FOR SHARE;

    IF _successes IS NOT NULL THEN
        WITH ended AS (
            UPDATE asyncoperation a SET statecode = 3, workerid = NULL, postponeuntil = NULL,
                statuscode = CASE statuscode WHEN 22 THEN 32 ELSE 30 END,
                errorcode = CASE statuscode WHEN 22 THEN 4 END,
                autodelete = e.auto_delete IS TRUE AND statuscode <> 22,
                output = e.output, saved = NULL, message = NULL,
                completedon = arrived, modifiedon = arrived,
                executiontimespan = executiontimespan + date_part('epoch', arrived - lockedon)
            FROM json_to_recordset(_successes) AS e(id uuid, attempt int, output json, auto_delete boolean)
            WHERE asyncoperationid BETWEEN e.id AND e.id AND a.attempt = e.attempt
                AND workerid IS NOT NULL
            RETURNING e.id, dependencytoken IS NOT NULL OR deleted OR autodelete AS more
        )
        SELECT array_agg(id) FILTER (WHERE more) INTO unsettled FROM ended;
        IF unsettled IS NOT NULL THEN
            woken := settle_jobs(unsettled);
        END IF;
    END IF;

    IF may_claim AND _room > 0 AND NOT EXISTS (SELECT FROM job_hold) THEN
        waited := await_commits(_calls);
        IF _capped THEN
            FOR capped IN
                SELECT * FROM json_to_recordset(_handlers) AS h(name text, cap int, floor bigint)
                WHERE cap IS NOT NULL ORDER BY name
            LOOP
                SELECT capped.cap - count(*) INTO room
                FROM asyncoperation WHERE statecode = 2 AND handler = capped.name;
                -- The lock makes workers take turns, so it is for when there is something to gain.
                PERFORM pg_advisory_xact_lock(hashtext(current_schema), hashtext(capped.name))
                WHERE room > 0 AND (
                    SELECT true FROM asyncoperation
                    WHERE statecode = 0 AND NOT blocked AND handler = capped.name
                        AND sequence >= least(capped.floor, woken)
                    ORDER BY sequence LIMIT 1);
                IF FOUND THEN
                    SELECT capped.cap - count(*) INTO room
                    FROM asyncoperation WHERE statecode = 2 AND handler = capped.name;
                ELSE
                    room := 0;
                END IF;
                rooms := rooms || jsonb_build_object(capped.name, room);
            END LOOP;
        END IF;

        -- How many of the first `_room` belong to each handler. Looking locks nothing.
        SELECT array_agg(name), array_agg(type), array_agg(first), array_agg(count), sum(count)
        INTO names, types, firsts, counts, wanted
        FROM (
            SELECT name, type, min(sequence) AS first, count(*) FROM (
                SELECT h.name, h.type, j.sequence
                FROM json_to_recordset(_handlers) AS h(name text, type int, floor bigint), LATERAL (
                    SELECT sequence FROM asyncoperation
                    WHERE statecode = 0 AND NOT blocked AND handler = h.name
                        AND sequence >= least(h.floor, woken)
                    ORDER BY sequence LIMIT greatest(0, least(_room, (rooms -> h.name)::int))
                ) AS j
                ORDER BY j.sequence LIMIT _room
            ) AS due GROUP BY name, type
        ) AS shares;
    END IF;

    IF wanted > 0 THEN
        RETURN QUERY
        WITH chosen AS MATERIALIZED (
            SELECT j.asyncoperationid AS id, s.type, clock_timestamp() AS at
            FROM unnest(names, types, firsts, counts) AS s(name, type, first, count), LATERAL (
                SELECT asyncoperationid, sequence FROM asyncoperation
                WHERE statecode = 0 AND NOT blocked AND handler = s.name AND sequence >= s.first
                ORDER BY sequence LIMIT s.count FOR NO KEY UPDATE SKIP LOCKED
            ) AS j
            ORDER BY j.sequence
        )
        UPDATE asyncoperation a SET statecode = 2, statuscode = 20, attempt = attempt + 1,
            workerid = _worker, operationtype = chosen.type, friendlymessage = NULL,
            lockedon = at, modifiedon = at, startedon = coalesce(startedon, at)
        FROM chosen WHERE asyncoperationid BETWEEN chosen.id AND chosen.id
        RETURNING chosen.id::text, attempt, handler, sequence, data::text, seriesid IS NOT NULL;
        GET DIAGNOSTICS claimed = ROW_COUNT;
    END IF;

    RETURN QUERY
    SELECT NULL, coalesce(wanted - claimed, 0)::int, NULL, woken, NULL, may_claim IS TRUE;
END $$;
