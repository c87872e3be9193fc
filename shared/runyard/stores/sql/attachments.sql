-- Stores or replaces a file of a run or a job, unless that has been deleted.
CREATE OR REPLACE FUNCTION attach_file(
    _id uuid, _owner uuid, _attempt int, _name text, _type text, _content bytea)
RETURNS void LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    INSERT INTO fileattachment (fileattachmentid, objectid, objectidtypecode, attempt,
        regardingfieldname, filename, mimetype, filesizeinbytes, content)
    SELECT _id, _owner, code, _attempt, 'attachments', _name, _type, length(_content), _content
    -- Dataverse's numbers for the two tables. The locks keep a file from outliving its owner.
    FROM coalesce(
        (SELECT 4720 FROM run WHERE id = _owner FOR KEY SHARE),
        (SELECT 4700 FROM asyncoperation WHERE asyncoperationid = _owner FOR KEY SHARE)) AS code
    WHERE code IS NOT NULL
    ON CONFLICT (fileattachmentid)
    DO UPDATE SET filesizeinbytes = excluded.filesizeinbytes, content = excluded.content;
END $$;
