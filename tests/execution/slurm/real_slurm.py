"""A real Slurm on two hosts that share their files. Its GPU is simulated: Slurm hands out a device that is no card.

The node `absent` never starts, so jobs for it stay in the queue.
"""

import os
from contextlib import contextmanager

from tests.execution.cells import eventually
from tests.execution.hosts import ADDRESSES, DEBIAN, PATIENCE, Host, connect
from tests.support import require

_NAMES = ("login", "compute")
_SETTINGS = """
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket={folder}/munge
PluginDir={plugins}
StateSaveLocation=/mnt/state
SlurmdSpoolDir=/mnt/spool
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=60
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=login NodeAddr={addresses[0]} CPUs=1 Gres=gpu:tesla_v100:1
NodeName=compute NodeAddr={addresses[1]} CPUs=1 Features=a100
NodeName=absent NodeAddr={addresses[1]} Port=7000 CPUs=32 RealMemory=200000 Gres=gpu:h100_pcie:4
PartitionName=usual Nodes=login,compute Default=YES
PartitionName=urgent Nodes=login,compute PriorityTier=2
PartitionName=large Nodes=absent
"""


class RealSlurm:
    def __init__(self, login, compute):
        self.login, self.compute = login, compute

    def __call__(self, *words):
        return self.login.run(*words).stdout.strip()

    def jobs(self, *filters):
        """The ids of those that haven't ended."""
        return self("squeue", "--noheader", "--format=%i", *filters).split()

    def occupy(self, node, *options):
        return self("sbatch", "--parsable", "--exclusive", f"--nodelist={node}", *options, "--wrap=sleep 3000")


@contextmanager
def real_slurm(folder):
    require((DEBIAN / "usr/sbin/slurmd-wlm").exists(), "Slurm, which .ci/install-programs unpacks")
    (plugins,) = DEBIAN.glob("usr/lib/*/slurm-wlm")
    (folder / "slurm.conf").write_text(_SETTINGS.format(folder=folder, plugins=plugins, addresses=ADDRESSES))
    (folder / "gres.conf").write_text("NodeName=login Name=gpu Type=tesla_v100 File=/dev/zero\n")
    for daemon in ("slurmctld", "slurmd", "slurmstepd"):  # each knows what it is by its name
        (folder / daemon).symlink_to(DEBIAN / f"usr/sbin/{daemon}-wlm")
    (folder / "key").write_bytes(os.urandom(64))
    variables = {
        "SLURM_CONF": str(folder / "slurm.conf"),
        "LD_LIBRARY_PATH": str(plugins),
        "PATH": f"{os.environ['PATH']}:{DEBIAN}/usr/bin:{DEBIAN}/usr/sbin",
    }
    with Host("login", folder, _NAMES) as login, Host("compute", folder, _NAMES) as compute:
        connect(login, compute)
        for host in (login, compute):
            host.variables |= variables
        own_files = [f"--{name}-file=/mnt/munge.{name}" for name in ("pid", "seed", "log")]
        munge = login.start(
            "munged", "-F", "--force", f"--socket={folder}/munge", f"--key-file={folder}/key", *own_files
        )
        munge.until((folder / "munge").exists)
        daemons = [login.start(folder / "slurmctld", "-D")]
        daemons += [host.start(folder / "slurmd", "-D", "-d", folder / "slurmstepd") for host in (login, compute)]
        is_idle = eventually(
            lambda: (
                any(daemon.poll() for daemon in daemons)
                or login.run("sinfo", "-ho%t", "-pusual", status=None).stdout == "idle\n"
            ),
            PATIENCE,
        )
        assert is_idle and not any(daemon.poll() for daemon in daemons), [daemon.said for daemon in daemons]
        yield RealSlurm(login, compute)
