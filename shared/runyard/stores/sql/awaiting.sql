-- Redis hears of new work before its commit, so whoever learns of it there awaits that commit.

-- Tells the producer, at once, what to pass on to Redis. Others wait for the call from here on,
-- holding locks of their own, so what is left of it must be brief and must wait for no row.
CREATE OR REPLACE FUNCTION announce(_call bigint, _news text)
RETURNS void LANGUAGE plpgsql
AS $$
DECLARE
    locked text := pg_advisory_xact_lock(_call);
BEGIN
    RAISE INFO SQLSTATE 'RY000' USING MESSAGE = _news;
END $$;

-- Returns once these calls have committed, or failed to, if they have been announced.
-- This holds one lock at a time, since Postgres has room for only some thousands.
CREATE OR REPLACE FUNCTION await_commits(_calls bigint[])
RETURNS void LANGUAGE plpgsql
AS $$
DECLARE
    each_call bigint;
    waited text;
BEGIN
    FOREACH each_call IN ARRAY _calls LOOP
        waited := concat(pg_advisory_lock_shared(each_call), pg_advisory_unlock_shared(each_call));
    END LOOP;
END $$;

-- Groups share 64 locks, since one call may name thousands.
CREATE OR REPLACE FUNCTION submit_lock(_target text)
RETURNS bigint LANGUAGE sql STABLE
RETURN hashtextextended(current_schema, hashtext(_target) & 63);

-- Awaits every submit to a group that has been announced. Later ones wait meanwhile, so one
-- that is stuck, sending its news to a frozen producer, is left to the relay.
CREATE OR REPLACE FUNCTION await_submits_to(_target text)
RETURNS void LANGUAGE plpgsql
SET search_path FROM CURRENT SET lock_timeout = '1s'
AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(submit_lock(_target));
EXCEPTION WHEN lock_not_available THEN
    RETURN;
END $$;

CREATE OR REPLACE FUNCTION announce_runs(_call bigint, _parts jsonb, _mark text, _ranks bigint[])
RETURNS void LANGUAGE plpgsql
AS $$
DECLARE
    locked text;
BEGIN
    FOR n IN 0 .. jsonb_array_length(_parts) - 1 LOOP
        locked := pg_advisory_xact_lock_shared(submit_lock(_parts -> n ->> 'target'));
    END LOOP;
    locked := announce(_call, json_build_array(_mark, _ranks)::text);
END $$;
