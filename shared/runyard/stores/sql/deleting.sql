-- What belongs to a run or a job goes with it, in one statement for each table.
CREATE OR REPLACE FUNCTION delete_belongings() RETURNS trigger LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    ids uuid[];
BEGIN
    IF TG_TABLE_NAME = 'run' THEN
        ids := ARRAY(SELECT id FROM gone);
    ELSE
        ids := ARRAY(SELECT asyncoperationid FROM gone);
        DELETE FROM job_step WHERE id = ANY (ids);
        DELETE FROM series WHERE job_id = ANY (ids);
    END IF;
    DELETE FROM log WHERE id = ANY (ids);
    DELETE FROM fileattachment WHERE objectid = ANY (ids);
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER delete_belongings AFTER DELETE ON run
REFERENCING OLD TABLE AS gone EXECUTE FUNCTION delete_belongings();

CREATE OR REPLACE TRIGGER delete_belongings AFTER DELETE ON asyncoperation
REFERENCING OLD TABLE AS gone EXECUTE FUNCTION delete_belongings();
