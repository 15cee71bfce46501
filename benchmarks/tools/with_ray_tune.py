"""A workload in Ray Tune, a trial a core. Prints the best loss.

Ray contacts outside addresses when it starts, so this runs only in a network namespace with nothing but loopback.
"""

import os
import socket
import sys
import tempfile
from pathlib import Path

from benchmarks.tools.plain_fit import best_loss, limit_threads, workload


def trainable(config):
    limit_threads(1)
    return {"loss": best_loss(config["number"], workload.CONFIGS[config["number"]])}


def main():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Run this through `python -m benchmarks.speed`, which gives it a network namespace of its own.")
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:  # a short path, for its sockets
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or it asks for cloud metadata
        os.environ |= {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        import ray
        from ray import tune

        ray.init(include_dashboard=False, log_to_driver=False, _temp_dir=home)
        numbers = {"number": tune.grid_search(list(range(len(workload.CONFIGS))))}
        results = tune.Tuner(trainable, param_space=numbers, run_config=tune.RunConfig(verbose=0)).fit()
        best = min(result.metrics["loss"] for result in results)
        ray.shutdown()
    print(best)


if __name__ == "__main__":
    main()
