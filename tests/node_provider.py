"""The node provider of `autoscaling_cluster`, which the autoscaler's process imports."""

from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

from ray._private import parameter
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class SeparateNodes(FakeMultiNodeProvider):
    """Gives each node a folder of its own. In a shared one, it would replace the job's files."""

    def _create_node_with_resources_and_labels(self, *arguments):
        folder = mkdtemp(prefix="", dir=Path.home())
        with patch.object(parameter, "RayParams", partial(parameter.RayParams, temp_dir=folder)):
            super()._create_node_with_resources_and_labels(*arguments)
