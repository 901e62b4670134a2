"""On a simulated TPU host, Ray asks no metadata address. The function that would ask is replaced by a counter."""

import json
import os
import subprocess
import sys

from orchestrator.execution.hardware import this_node
from orchestrator.execution.ray.node_start import NodeOptions, ray_command
from orchestrator.execution.ray.settings import LOOPBACK_ONLY, NO_REPORTS

QUESTIONS = """
import json, sys, ray
from ray._private.accelerators import tpu
from ray._private.resource_and_label_spec import ResourceAndLabelSpec
from orchestrator.execution.ray import bridge, messages

def questions(resources=None, **_):
    asked = []
    tpu._get_tpu_metadata = lambda key: asked.append(key)
    ResourceAndLabelSpec(num_gpus=0, resources=resources).resolve(is_head=False, node_ip_address="127.0.0.1")
    print(len(asked))

tpu.TPUAcceleratorManager.get_current_node_num_accelerators = staticmethod(lambda: 4)
questions()
questions(json.loads(sys.argv[1]))
ray.init = lambda **options: sys.exit(questions(**options))
bridge.start_private(messages.Start(None, "", 1, 0, None))
"""


def test_plain_ray_would_ask_and_neither_a_node_nor_a_private_ray_does():
    flags = dict(word.partition("=")[::2] for word in ray_command(this_node(), NodeOptions(), {}))
    command = [sys.executable, "-c", QUESTIONS, flags["--resources"]]
    printed = subprocess.check_output(command, env=os.environ | LOOPBACK_ONLY | NO_REPORTS, text=True)
    plain, node, private = map(json.loads, printed.split())
    assert plain > 0 and node == private == 0
