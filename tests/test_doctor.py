"""What `doctor` finds."""

from runyard.doctor import problems


def test_a_sound_installation_has_no_problems(site, yard):
    agent = site.puppet()
    site.submit(), site.submit(), agent.turn()
    site.timers.settle_lost_workers()
    assert [it for it in problems(yard, 0) if "transaction" not in it] == []


def test_each_kind_of_problem_is_named(site, yard):
    site.puppet()
    yard.machines.sign_in("m1", "ana")
    yard.groups.create("empty")
    site.submit(), site.submit(target="empty"), yard.jobs.enqueue("nobody")
    site.sql("UPDATE worker SET clock_ahead = -90")
    site.sql("UPDATE installation SET watched_on = now() - interval '1 hour'")
    redis = site.stores.redis.client
    redis.config_set("maxmemory-policy", "allkeys-lru")
    site.callback(redis.config_set, "maxmemory-policy", "noeviction")

    found = "\n".join(problems(yard, 0))
    for words in (
        *("No scheduler", "allkeys-lru", "90 s behind", "take every slot in g"),
        *("empty has no machines yet", "the handler nobody"),
    ):
        assert words in found


def test_a_store_that_cannot_be_used_is_named_once(site):
    [problem] = problems(site.client(namespace="absent"), 60)
    assert "runyard migrate" in problem
    down = problems(site.client(redis_url=f"unix://{site.folder}/none.sock"), 60)
    assert sum("Cannot use Redis" in it for it in down) == 1
