"""Redis hears of new work before its commit. Older code would take such a run for a lost one."""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.execute("ALTER TABLE outbox ADD mark text")
    op.execute("""
        DO $$
        DECLARE
            outdated regprocedure;
        BEGIN
            FOR outdated IN
                SELECT oid FROM pg_proc
                WHERE pronamespace = quote_ident(current_schema)::regnamespace
                    AND proname ~ '^(submit_runs|enqueue_jobs|take_turn|take_job_turn)(_fresh)?$'
            LOOP
                EXECUTE 'DROP FUNCTION ' || outdated;
            END LOOP;
        END $$
    """)
