-- Adds chunks to the logs of runs and jobs, and cuts each log down to its first and last `_kept` bytes.
-- `_starts` count from the start of each attempt. Calls may be repeated, cross or come late.
-- The chunks must be sorted, or two calls could each wait for one of the other's.
CREATE OR REPLACE FUNCTION append_logs(
    _ids uuid[], _attempts int[], _starts bigint[], _data bytea[], _kept bigint)
RETURNS void LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    long uuid;
    whole bigint;
BEGIN
    FOR long IN
        WITH added AS (
            INSERT INTO log (id, attempt, start, data)
            SELECT c.id, c.attempt, c.start + coalesce((
                SELECT start + length(data) FROM log
                WHERE id = c.id AND attempt < c.attempt
                ORDER BY attempt DESC, start DESC LIMIT 1), 0), c.data
            FROM unnest(_ids, _attempts, _starts, _data) AS c(id, attempt, start, data)
            WHERE coalesce((SELECT true FROM run WHERE id = c.id),
                (SELECT true FROM asyncoperation WHERE asyncoperationid = c.id))
            ON CONFLICT DO NOTHING
            RETURNING id, start + length(data) AS size
        )
        SELECT DISTINCT id FROM added WHERE size > _kept ORDER BY id
    LOOP
        -- Held until the commit, so that the last to cut sees what all have added.
        PERFORM pg_advisory_xact_lock(hashtext(current_schema || ' log'), hashtext(long::text));
        SELECT start + length(data) INTO whole FROM log
        WHERE id = long ORDER BY attempt DESC, start DESC LIMIT 1;
        CONTINUE WHEN whole <= 2 * _kept;
        DELETE FROM log WHERE id = long AND start + length(data) > _kept AND start < whole - _kept;
    END LOOP;
END $$;
