"""What a job runs: one node, for as long as the driver's Ray answers. It is given that address and its pool."""

import os
import sys

from orchestrator.errors import OrchError
from orchestrator.execution.hardware import this_node
from orchestrator.execution.ray.node_start import NodeOptions, node_labels, ray_command, run_node
from orchestrator.execution.scheduling.queueing import POOL_LABEL
from orchestrator.execution.slurm.client import job_key
from orchestrator.execution.slurm.pools import ANY_GPU, CPU

JOB_LABEL = "slurm-job"
JOB_INFIX = "-job-"  # between the machine and the job, in a node's name
# Jobs share their machine, so Ray may count on no port.
_ANY_PORTS = ("--min-worker-port=0", "--max-worker-port=0")
_SMALL_OBJECT_STORE = f"--object-store-memory={512 * 2**20}"


def main(address: str, pool: str, spare_cpus: str, cluster: str) -> None:
    if pool == CPU and "SLURM_JOB_GPUS" not in os.environ:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the machine's GPUs are other jobs'
    node, job = this_node(), job_key(os.environ["SLURM_JOB_ID"], cluster)
    stated = [f"{POOL_LABEL}={pool}", f"{JOB_LABEL}={job}"]
    if pool not in (CPU, ANY_GPU) and not node.gpus:  # else the card that it was given counts, whatever it asked for
        stated.append(f"accelerator={pool}")
    labels = node_labels(node, None, stated)
    del labels["engine"]
    name = f"{os.environ.get('SLURMD_NODENAME', node.name)}{JOB_INFIX}{job}"
    options = NodeOptions(address=address, name=name, cpus=max(1, int(node.cpus) - int(spare_cpus)))
    run_node([*ray_command(node, options, labels), *_ANY_PORTS, _SMALL_OBJECT_STORE], options, print)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OrchError as error:
        sys.exit(str(error))
