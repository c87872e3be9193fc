"""A worker saves logs on a timer and at each end, so two saves may cross."""

from concurrent.futures import ThreadPoolExecutor

from support.waiting import PATIENCE, until

KEPT = 4
WHOLE = b"head" + b"-" * 12 + b"tail"
CUT = "head\n[12 bytes cut]\ntail"


def save(site, run, starts, within=None):
    site.stores.postgres.call(
        "append_logs",
        within,
        ids=[run.id] * len(starts),
        attempts=[1] * len(starts),
        starts=starts,
        data=[WHOLE[start : start + KEPT] for start in starts],
        kept=KEPT,
    )


def test_a_save_that_arrives_late_leaves_one_cut(site, yard):
    yard.groups.create("g")
    run = site.submit()
    save(site, run, [0, 16])
    save(site, run, [0, 8])
    assert yard.runs.logs(run) == CUT


def test_two_saves_at_once_leave_one_cut(site, yard):
    yard.groups.create("g")
    run = site.submit()
    with ThreadPoolExecutor() as pool:
        with site.stores.postgres.transaction() as first:
            save(site, run, [0, 8], first)
            pid = first.exec_driver_sql("SELECT pg_backend_pid()").scalar()
            second = pool.submit(save, site, run, [16])
            behind = f"SELECT 1 FROM pg_stat_activity WHERE {pid} = ANY (pg_blocking_pids(pid))"
            until(lambda: second.done() or site.sql(behind))
        second.result(PATIENCE)
    assert yard.runs.logs(run) == CUT
