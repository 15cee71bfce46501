"""Run inside a network namespace by `test_ray.py`: a cluster of one node, then two, then one again."""

import os
import sys
from pathlib import Path

from helpers import start_cli, wait_until


def add_node(cluster, name, **options):
    os.environ["NODE"] = name  # by which its trials can tell where they are
    return cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=10**8, **options)


def main():
    assert not Path("/proc/net/route").read_text().splitlines()[1:], "Ray may start only where there is no route out"
    from ray.cluster_utils import Cluster

    add_node(cluster := Cluster(), "head", _system_config={"health_check_period_ms": 500})
    flags = ["--study", "s", "--data", "tiny.npz", "--trials", 3, "--epochs", 5, "--ray", cluster.address]
    search = start_cli("search", "space.py", *flags, "--ensemble", "--validation-split", 0.2, stdout=None, stderr=None)
    wait_until(lambda: search.poll() is not None or Path("head-busy").exists())
    doomed = add_node(cluster, "doomed")
    wait_until(lambda: search.poll() is not None or Path("doomed-busy").exists())
    cluster.remove_node(doomed, allow_graceful=False)
    Path("go-on").touch()
    sys.exit(search.wait())


if __name__ == "__main__":
    main()
