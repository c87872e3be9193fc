-- The runs among `_starts` that would take a group past one of its limits.
--
-- Redis offers none such, unless it has yet to hear what is running, as after a rebuild.
CREATE OR REPLACE FUNCTION past_limits(_group text, _limits jsonb, _starts uuid[])
RETURNS uuid[] LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    held_back uuid[] := '{}';
    cap record;
    room bigint;
BEGIN
    -- Held until the commit, so that the next agent counts these starts.
    PERFORM pg_advisory_xact_lock(hashtext(current_schema || ' limits'), hashtext(_group));
    FOR cap IN
        SELECT l.* FROM jsonb_each(_limits), jsonb_to_record(value) AS l(at_most int, flows text[])
    LOOP
        SELECT cap.at_most - count(*) INTO room FROM run
        WHERE state = 'running' AND target = _group AND flow = ANY (cap.flows);
        CONTINUE WHEN room >= cardinality(_starts);
        held_back := held_back || ARRAY(
            SELECT start FROM unnest(_starts) AS start, LATERAL (
                SELECT flow, place FROM run WHERE id = start OFFSET 0
            ) AS r
            WHERE flow = ANY (cap.flows) AND start <> ALL (held_back)
            ORDER BY place OFFSET greatest(room, 0));
    END LOOP;
    RETURN held_back;
END $$;
