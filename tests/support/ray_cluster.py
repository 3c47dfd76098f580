"""A Ray cluster of two nodes, which prints its address and lasts until its stdin closes."""

import socket
import sys

if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray probes an outside address as it starts"
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 80 * 2**20, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=node, enable_token_auth=False)
    try:
        cluster.add_node(**node)
        print(cluster.address, flush=True)
        sys.stdin.read()
    finally:
        cluster.shutdown()
