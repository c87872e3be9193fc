-- Inserts jobs in the order given. All or nothing.
--
-- `woken` is the lowest sequence that is ready. `jobs` is JSON, with each row or the one that was
-- there already under its id (the call is being repeated) or its key. For a new job that is `like`
-- another, it may have only the sequence. A key with other data is raised as RY003, with the job's
-- index as the message.
--
-- It announces a sequence that no ready job of the call is below. `_call` and `_early` are for that:
-- see awaiting.sql. Within a longer transaction `_call` is null, and tokens are left to a
-- scheduler: their locks must not be held for as long as that may last.
--
-- `migrate` also makes enqueue_jobs_fresh of this, for rows that cannot be there already.
CREATE OR REPLACE FUNCTION enqueue_jobs(
    _owner text, _jobs json, _count int, _call bigint, _early boolean,
    OUT woken bigint, OUT jobs text)
LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    who systemuser;
    created timestamptz := clock_timestamp();
    rows json;
    inserted int;
    owners uuid[];
    tokens text[];
    conflict bigint;
    announced text;
BEGIN
    IF _early THEN
        announced := announce(
            _call, coalesce(pg_sequence_last_value('asyncoperation_sequence_seq'), 0)::text);
    END IF;
    SELECT * INTO STRICT who FROM systemuser WHERE name = _owner;

    WITH given AS MATERIALIZED (
        SELECT *, CASE WHEN octet_length(data::text) > 65536 THEN gen_random_uuid() END AS blob,
            (held OR postpone_until > created) IS TRUE AS waits
        FROM json_to_recordset(_jobs) AS g(
            id uuid, handler text, name text, extension uuid, operation_type int, depth int,
            message_name text, entity text, regarding uuid, parent_id uuid, dependency_token text,
            key text, digest text, postpone_until timestamptz, held boolean, series_id uuid,
            recurrence text, start timestamptz, zone_code int, data json, team uuid,
            "like" int)
    ), added AS (
        INSERT INTO asyncoperation (
            asyncoperationid, createdon, modifiedon, statecode, statuscode, operationtype, depth,
            blocked, ownerid, owninguser, owningteam, createdby, modifiedby, owningbusinessunit,
            owningextensionid, regardingobjectid, datablobid, parentid, seriesid, postponeuntil,
            recurrencestarttime, utcconversiontimezonecode, handler, name, messagename,
            primaryentitytype, dependencytoken, key, digest, recurrencepattern, data)
        SELECT id, created, created, waits::int, 10 * waits::int,
            coalesce(operation_type, (SELECT operation_type FROM handler WHERE name = g.handler), 54),
            depth, dependency_token IS NOT NULL, coalesce(team, who.id),
            CASE WHEN team IS NULL THEN who.id END, team, who.id, who.id,
            coalesce((SELECT business_unit FROM team WHERE id = g.team), who.business_unit),
            extension, regarding, blob, parent_id, series_id,
            CASE WHEN waits THEN postpone_until END, start, zone_code, handler,
            coalesce(name, handler), message_name, entity, dependency_token, key, digest,
            recurrence, CASE WHEN blob IS NULL THEN data END
        FROM given g
        ON CONFLICT DO NOTHING -- unless fresh
        RETURNING sequence, statecode, blocked, ownerid, dependencytoken, datablobid, CASE
            WHEN datablobid IS NOT NULL
                OR asyncoperationid IN (SELECT id FROM given WHERE "like" IS NULL)
            THEN to_json(asyncoperation) ELSE to_json(sequence) END AS reply
    ), filed AS (
        INSERT INTO fileattachment (fileattachmentid, objectid, objectidtypecode, filesizeinbytes,
                                    regardingfieldname, filename, mimetype, content)
        SELECT blob, id, 4700, octet_length(data::text), 'datablobid', 'data.json',
            'application/json', convert_to(data::text, 'UTF8')
        FROM given WHERE blob = ANY (ARRAY(SELECT datablobid FROM added WHERE datablobid IS NOT NULL))
    )
    SELECT json_agg(reply), count(*), min(sequence) FILTER (WHERE statecode = 0 AND NOT blocked),
        array_agg(ownerid) FILTER (WHERE blocked), array_agg(dependencytoken) FILTER (WHERE blocked)
    INTO rows, inserted, woken, owners, tokens FROM added;

    IF inserted < _count THEN
        UPDATE asyncoperation SET retainjobhistory = true
        FROM json_to_recordset(_jobs) AS given(handler text, key text, team uuid, parent_id uuid)
        WHERE given.parent_id IS NOT NULL AND parentid IS DISTINCT FROM given.parent_id
            AND (ownerid, asyncoperation.handler, asyncoperation.key)
                = (coalesce(given.team, who.id), given.handler, given.key);

        SELECT json_agg(first ORDER BY ordinality),
               min(ordinality - 1) FILTER (WHERE first.digest <> given.digest)
        INTO rows, conflict
        FROM ROWS FROM (
            json_to_recordset(_jobs) AS (id uuid, handler text, key text, digest text, team uuid))
            WITH ORDINALITY AS given,
        LATERAL (
            SELECT * FROM asyncoperation WHERE asyncoperationid = given.id
            UNION ALL
            SELECT * FROM asyncoperation
            WHERE ownerid = coalesce(given.team, who.id) AND handler = given.handler AND key = given.key
            LIMIT 1
        ) AS first;
        IF conflict IS NOT NULL THEN
            RAISE SQLSTATE 'RY003' USING MESSAGE = conflict;
        END IF;
    END IF;

    IF tokens IS NOT NULL THEN
        SELECT array_agg(owner), array_agg(token) INTO owners, tokens
        FROM (SELECT DISTINCT * FROM unnest(owners, tokens) AS t(owner, token)) AS once;
        -- Postgres has room for only some thousands of locks.
        IF _call IS NOT NULL AND cardinality(tokens) <= 500 THEN
            woken := least(woken, promote_tokens(owners, tokens));
        ELSE
            INSERT INTO token_outbox (owner, token) SELECT * FROM unnest(owners, tokens);
        END IF;
    END IF;
    -- A job that had one of the keys has been deleted meanwhile. The next pass adds what is missing.
    IF inserted < _count AND json_array_length(rows) IS DISTINCT FROM _count THEN
        SELECT * INTO woken, jobs FROM enqueue_jobs(_owner, _jobs, _count, _call, false);
        RETURN;
    END IF;
    IF _call IS NOT NULL AND woken IS NOT NULL AND NOT _early THEN
        announced := announce(_call, woken::text);
    END IF;
    jobs := rows;
END $$;
