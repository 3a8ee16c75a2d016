"""Prints, as JSON, the scalars that TensorBoard finds in each run under a folder: {run: {tag: [[step, value]]}}."""

import json
import sys

from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.util.tensor_util import make_ndarray

runs = EventMultiplexer(size_guidance={"tensors": 0}).AddRunsFromDirectory(sys.argv[1])
runs.Reload()
print(
    json.dumps(
        {
            run: {
                tag: [[event.step, make_ndarray(event.tensor_proto).item()] for event in runs.Tensors(run, tag)]
                for tag in tags
            }
            for run, tags in runs.PluginRunToTagToContent("scalars").items()
        }
    )
)
