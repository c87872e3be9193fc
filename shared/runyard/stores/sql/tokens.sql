-- Dependency tokens. A job with one is inserted blocked, and only these functions unblock it.
-- Each returns the lowest sequence that it has made ready, if any, for waking the workers.

-- Unblocks the first job of each token that has none under way. The token's lock is held until the
-- commit, so of a job's insertion and its predecessor's end, the later one sees the earlier.
CREATE OR REPLACE FUNCTION promote_tokens(_owners uuid[], _tokens text[])
RETURNS bigint LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    t record;
    head record;
    first record;
    woken bigint;
BEGIN
    FOR t IN
        SELECT DISTINCT hashtextextended(owner || token, 0) AS lock, owner, token
        FROM unnest(_owners, _tokens) AS given(owner, token) ORDER BY lock
    LOOP
        PERFORM pg_advisory_xact_lock(t.lock);
        SELECT asyncoperationid AS id, sequence, attempt INTO head FROM asyncoperation
        WHERE ownerid = t.owner AND dependencytoken = t.token AND NOT blocked AND statecode <> 3;
        CONTINUE WHEN head.attempt > 0;

        SELECT asyncoperationid AS id, sequence INTO first FROM asyncoperation
        WHERE ownerid = t.owner AND dependencytoken = t.token AND blocked
            AND sequence < coalesce(head.sequence, 9223372036854775807)
        ORDER BY sequence LIMIT 1 FOR NO KEY UPDATE;
        CONTINUE WHEN first.id IS NULL;

        -- An earlier job that committed late goes ahead of one that has not started.
        IF head.id IS NOT NULL THEN
            UPDATE asyncoperation SET blocked = true WHERE asyncoperationid = (
                SELECT asyncoperationid FROM asyncoperation
                WHERE asyncoperationid = head.id AND attempt = 0 AND completedon IS NULL
                FOR NO KEY UPDATE SKIP LOCKED);
            CONTINUE WHEN NOT FOUND;
        END IF;
        UPDATE asyncoperation SET blocked = false WHERE asyncoperationid = first.id;
        woken := least(woken, first.sequence);
    END LOOP;
    RETURN woken;
END $$;

-- What follows when jobs have ended: some are deleted, and their tokens pass on.
CREATE OR REPLACE FUNCTION settle_jobs(_ids uuid[])
RETURNS bigint LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    owners uuid[];
    tokens text[];
    unwanted uuid[];
    parents uuid[];
BEGIN
    SELECT array_agg(ownerid) FILTER (WHERE dependencytoken IS NOT NULL),
        array_agg(dependencytoken) FILTER (WHERE dependencytoken IS NOT NULL),
        array_agg(asyncoperationid) FILTER (
            WHERE deleted OR autodelete AND NOT retainjobhistory AND NOT coalesce((
                SELECT completedon IS NULL FROM asyncoperation WHERE asyncoperationid = a.parentid
            ), false)),
        array_agg(asyncoperationid) FILTER (WHERE operationtype = 10)
    INTO owners, tokens, unwanted, parents
    FROM asyncoperation a WHERE asyncoperationid = ANY (_ids);

    IF parents IS NOT NULL THEN
        DELETE FROM job_step WHERE id = ANY (parents);
        DELETE FROM asyncoperation WHERE parentid = ANY (parents) AND autodelete
            AND NOT retainjobhistory;
    END IF;
    IF unwanted IS NOT NULL THEN
        DELETE FROM asyncoperation WHERE asyncoperationid = ANY (unwanted);
    END IF;
    RETURN CASE WHEN tokens IS NOT NULL THEN promote_tokens(owners, tokens) END;
END $$;
