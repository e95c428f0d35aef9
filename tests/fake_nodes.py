"""Ray's fake multi-node provider, with a folder for each node's copy of a job's files.

In a shared one, each new node would delete and unpack the working folder under the feet of the others.
"""

import itertools

from ray._private import ray_constants
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider

_NUMBERS = itertools.count(1)


class Provider(FakeMultiNodeProvider):
    def _create_node_with_resources_and_labels(self, *arguments):
        with self.lock:
            ray_constants.DEFAULT_RUNTIME_ENV_DIR_NAME = f"runtime_resources_{next(_NUMBERS)}"
            super()._create_node_with_resources_and_labels(*arguments)
