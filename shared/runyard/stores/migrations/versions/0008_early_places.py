"""Redis hears of new work before its commit. Older code would take such a run for a lost one."""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.execute("ALTER TABLE outbox ADD mark text")
    op.execute("ALTER TABLE run DROP CONSTRAINT run_state")
    # Room for the entries that a start and an end add beside a run's first.
    op.execute("ALTER INDEX run_pkey SET (fillfactor = 50)")
    op.execute("""
        DO $$
        DECLARE
            outdated regprocedure;
        BEGIN
            FOR outdated IN
                SELECT oid FROM pg_proc
                WHERE pronamespace = quote_ident(current_schema)::regnamespace
                    AND proname ~ '^(submit_runs|enqueue_jobs|take_(job_)?turn|past_limits)'
            LOOP
                EXECUTE 'DROP FUNCTION ' || outdated;
            END LOOP;
        END $$
    """)
