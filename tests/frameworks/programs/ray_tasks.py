"""Runs a task on each of two nodes."""

import socket
import sys
import time
from pathlib import Path

import ray

address = Path("/run/ray/ray_current_cluster").read_text()
ray.init(address, _node_ip_address=sys.argv[1], _temp_dir="/run/ray")
while len(ray.nodes()) < 2:
    time.sleep(0.2)
task = ray.remote(lambda: socket.gethostname())
places = ({f"node:{node['NodeManagerAddress']}": 0.1} for node in ray.nodes())
print(*sorted(ray.get([task.options(resources=place).remote() for place in places])))
