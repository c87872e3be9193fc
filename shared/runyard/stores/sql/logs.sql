-- Adds chunks to the logs of runs and jobs, and cuts each log down to its first and last `_kept` bytes.
-- `_starts` count from the start of each attempt. Repeating a call changes nothing.
CREATE OR REPLACE FUNCTION append_logs(
    _ids uuid[], _attempts int[], _starts bigint[], _data bytea[], _kept bigint)
RETURNS void LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    long record;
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
        SELECT id, max(size) AS size FROM added GROUP BY id HAVING max(size) > 2 * _kept
    LOOP
        DELETE FROM log
        WHERE id = long.id AND start + length(data) > _kept AND start < long.size - _kept;
    END LOOP;
END $$;
