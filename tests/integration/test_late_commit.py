"""A commit that the network delays until the next transaction has begun."""

import pytest

import proxy
from chaos import WINDOW_S
from checker import check
from cluster import local_cluster
from harness import eventually
from samples import belt_pairs

ELSEWHERE = ("ADD_PARTITIONS", "PRODUCE", "COMMIT_OFFSETS", "END_TXN")


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(1) as servers:
        yield servers


@pytest.mark.parametrize("before", ["ADD_OFFSETS", *(pytest.param(each, marks=pytest.mark.long) for each in ELSEWHERE)])
def test_a_late_end_txn_doubles_and_loses_nothing(cluster, line_on, before):
    line, settings = line_on(cluster), {"replica_id": "only", "session_timeout_s": 1}
    line.pairs("frame", belt_pairs(60, seed=0))
    late = cluster.proxies[0].inspect = proxy.LateEndTxn(getattr(proxy, before), then=lambda: daemon.kill())
    daemon = line.start(**cluster.through_proxies, **settings)
    eventually(late.landed.is_set)
    line.start(**settings)
    eventually(lambda: len({each["id"] for each in line.read("verdicts")}) == 60)
    seen, wrong = check(cluster.kafka_address, line.prefix, WINDOW_S)
    assert (seen["verdicts"], wrong) == (60, dict.fromkeys(wrong, 0))
