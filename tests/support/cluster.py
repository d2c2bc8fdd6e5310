"""Several real brokers and a Redis, each also behind a proxy. It stands in for a `Stack`."""

from contextlib import ExitStack, closing, contextmanager

from proxy import Proxy
from wood_monitor.kafka.producer import TransactionalProducer
from wood_monitor.local.children import Children, free_port
from wood_monitor.local.programs import provide_programs
from wood_monitor.local.servers import Stack, _kafka_properties, _wait_for_port


class Cluster(Stack):
    """`kafka_address` and `redis_url` lead straight to the servers, and `through_proxies` has settings that do not."""

    def __init__(self, children, count, parts):
        self.children, self._programs, self._redis_port = children, provide_programs(), free_port()
        self._ports, controllers = ([free_port() for _ in range(count)] for _ in range(2))
        self.proxies = [parts.enter_context(closing(Proxy(free_port(), is_kafka=True))) for _ in range(count)]
        self.redis_proxy = parts.enter_context(closing(Proxy(self._redis_port)))
        self.kafka_address = ",".join(f"127.0.0.1:{port}" for port in self._ports)
        self.redis_url = f"redis://127.0.0.1:{self._redis_port}"
        self.through_proxies = {
            "kafka": ",".join(f"127.0.0.1:{proxy.port}" for proxy in self.proxies),
            "redis": f"redis://127.0.0.1:{self.redis_proxy.port}",
        }
        formatters = []
        for node, proxy in enumerate(self.proxies):
            direct = f"PLAINTEXT://127.0.0.1:{self._ports[node]}"
            own = {
                "node.id": node,
                "controller.quorum.voters": ",".join(f"{n}@127.0.0.1:{port}" for n, port in enumerate(controllers)),
                "listeners": f"{direct},PROXIED://127.0.0.1:{proxy.target},CONTROLLER://127.0.0.1:{controllers[node]}",
                "advertised.listeners": f"{direct},PROXIED://127.0.0.1:{proxy.port}",
                "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT",
                "offsets.topic.replication.factor": count,
                "transaction.state.log.replication.factor": count,
                "transaction.state.log.min.isr": min(count, 2),
                "min.insync.replicas": min(count, 2),
                "leader.imbalance.check.interval.seconds": 30,
            }
            # Of two lines for one property, the later counts.
            text = _kafka_properties("", children.folder / f"kafka-{node}", {})
            self._file(node).write_text(text + "".join(f"{name}={value}\n" for name, value in own.items()))
            options = ["format", "--cluster-id=dGhyZWUtYnJva2Vycy1vaw", f"--config={self._file(node)}"]
            formatters.append(children.start(f"format-{node}", [*self._java(), "kafka.tools.StorageTool", *options]))
        assert [children.wait(each) for each in formatters] == [0] * count
        self.start_redis()
        self.brokers = [self._launch(node) for node in range(count)]
        for broker, port in zip(self.brokers, self._ports, strict=True):
            _wait_for_port(broker, port)
        with closing(TransactionalProducer(self.client_settings())) as producer:
            producer.connect()

    def start_broker(self, node):
        self.brokers[node] = self._launch(node)
        _wait_for_port(self.brokers[node], self._ports[node])

    def _launch(self, node):
        return self.children.start(f"Kafka-{node}", [*self._java(), "kafka.Kafka", self._file(node)])

    def _file(self, node):
        return self.children.folder / f"kafka-{node}.properties"


@contextmanager
def local_cluster(count):
    with Children() as children, ExitStack() as parts:
        yield Cluster(children, count, parts)
