import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli import options

if TYPE_CHECKING:
    from orchestrator.records.tasks import Node

_HEADER = ("node", "accelerator", "GPUs", "capability", "driver", "CPUs", "memory", "system", "engine", "processor")


def nodes(address: options.Address = None, as_json: options.Json = False) -> None:
    """List the nodes that cells can run on."""
    from contextlib import closing

    from orchestrator.execution.ray.cluster import Cluster
    from orchestrator.report.terminal.screen import Screen

    with closing(Cluster(address)) as cluster:
        found = cluster.nodes_with_engines()
    if as_json:
        options.print_json({"format": 1, "nodes": [_facts(node) for node in found]})
        return
    screen = Screen()
    screen.table([_row(node) for node in found], header=_HEADER, right=(2, 5, 6), optional=(9, 6, 4))
    for node in found:
        if node.containers.error:
            screen.say(f"{node.name} runs no containers: {node.containers.error}", style="dim")


def _facts(node: "Node") -> dict[str, Any]:
    return {
        "name": node.name,
        "cpus": node.cpus,
        "gpus": node.gpus,
        "memory": node.memory,
        "backends": node.backends,
        "engine": node.containers.engine,
        "labels": node.labels,
    }


def _row(node: "Node") -> list[str]:
    label = node.labels.get
    gpu = [label("accelerator", "none"), str(node.gpus), label("compute-capability", ""), label("driver", "")]
    machine = [f"{node.cpus:g}", f"{node.memory / 2**30:.0f} GiB", label("os", "")]
    return [node.name, *gpu, *machine, node.containers.engine or "none", label("cpu", "")]


def start(
    head: Annotated[bool, typer.Option("--head", help="Start a new cluster, with this machine as its head.")] = False,
    address: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Join the cluster with this head.")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Add or override a label, as in accelerator=A100.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The node's name. Default: the host name.")] = None,
    host: Annotated[str | None, typer.Option(metavar="IP", help="The address by which others reach this node.")] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The head's port.")] = 6379,
    cpus: Annotated[int | None, typer.Option(min=0, help="CPUs for cells; 0 for none. Default: all.")] = None,
    gpus: Annotated[int | None, typer.Option(min=0, help="GPUs for cells. Default: all that are visible.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print Ray's command, and start nothing.")] = False,
) -> None:
    """Make this machine a node of a cluster, until Ctrl-C."""
    from orchestrator.errors import InputError
    from orchestrator.execution.containers.engines import look_at_containers
    from orchestrator.execution.hardware import this_node
    from orchestrator.execution.ray.node_start import NodeOptions, node_labels, ray_command, run_node, stay_joined
    from orchestrator.report.terminal.progress import say

    if head == bool(address):
        raise InputError("Give either --head, on the first machine, or --address HOST:PORT, on the others.")
    chosen = NodeOptions(address=address, port=port, host=host, name=name, cpus=cpus, gpus=gpus)
    node = this_node()
    command = ray_command(node, chosen, node_labels(node, look_at_containers((), pull=False).engine, label or ()))
    if dry_run:
        print(shlex.join(command))
        return
    say("Ctrl-C stops this node and its cells.")
    (run_node if head else stay_joined)(command, chosen, say)


def register(app: typer.Typer) -> None:
    app.command()(nodes)
    node = typer.Typer(help="Start a node of a Ray cluster.", no_args_is_help=True, rich_markup_mode=None)
    node.command()(start)
    app.add_typer(node, name="node")
