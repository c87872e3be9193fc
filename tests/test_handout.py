"""Slot threads share out attempts, and none waits behind another."""

from queue import SimpleQueue
from threading import Barrier, Thread

from runyard.slots.handout import Handout


def test_items_that_last_each_get_a_thread():
    handout, done, threads = Handout(), SimpleQueue(), 8

    def serve():
        while barrier := handout.take():
            done.put(barrier.wait(timeout=30))

    for _ in range(threads):
        Thread(target=serve, daemon=True).start()
    for size in [*range(1, threads + 1)] * 50:
        handout.put([Barrier(size)] * size)
        assert sorted(done.get(timeout=30) for _ in range(size)) == [*range(size)]
    handout.put([None] * threads)


def test_an_item_that_is_hurried_is_taken_first_and_once():
    handout = Handout()
    handout.put("abc")
    handout.hurry("c")
    first = handout.take()
    handout.hurry("c")
    assert [first, handout.take(), handout.take()] == ["c", "a", "b"]
