-- Returns once these calls of `submit_runs` or `enqueue_jobs` have committed, or failed to.
--
-- Redis hears of new work during its commit, so whoever learns of it there calls this before
-- looking for the rows. Each call takes its lock last, so that only its commit is left to wait for.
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

-- Awaits every submit to a group that has only its commit left. Later ones wait meanwhile, so one
-- that is stuck, sending its reply to a frozen producer, is left to the relay.
CREATE OR REPLACE FUNCTION await_submits_to(_target text)
RETURNS void LANGUAGE plpgsql
SET search_path FROM CURRENT SET lock_timeout = '1s'
AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(submit_lock(_target));
EXCEPTION WHEN lock_not_available THEN
    RETURN;
END $$;
