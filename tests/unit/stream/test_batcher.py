from wood_monitor.stream.batcher import Batcher


def test_a_full_batch_leaves_at_once_and_the_rest_keep_their_own_deadline():
    batcher = Batcher(size=2, max_wait_s=1.0)
    for name, arrival in [("a", 0.0), ("b", 0.25), ("c", 0.5)]:
        batcher.add(name, arrival)
    assert batcher.take(now=0.5) == ["a", "b"]
    assert batcher.take(now=1.4) == []
    assert batcher.take(now=1.5) == ["c"]
    assert batcher.take(now=9.0) == []


def test_the_oldest_items_deadline_takes_newer_ones_along():
    batcher = Batcher(size=8, max_wait_s=1.0)
    batcher.add("a", now=0.0)
    batcher.add("b", now=0.9)
    assert batcher.take(now=1.0) == ["a", "b"]
