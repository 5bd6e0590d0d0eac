import os
import uuid

import pytest

from grids import small_job
from tabtide.cluster.environment import environment
from tabtide.experiments.runner import run_spec
from tabtide.experiments.spec import Spec


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    return small_job(tmp_path_factory.mktemp("tables"))


@pytest.fixture(scope="session")
def local(job, tmp_path_factory):
    """The output folder of an unbroken run without Ray."""
    out = tmp_path_factory.mktemp("local")
    run_spec(Spec.parse(job | {"methods": ["source", "ot3a"], "seeds": [0, 1]}), out)
    return out


@pytest.fixture(scope="module")
def s3():
    """A new bucket on an S3 server on loopback, which the environment points to."""
    import boto3
    from moto.server import ThreadedMotoServer

    settings = {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
    }
    with environment(settings):
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        url = "http://{}:{}".format(*server.get_host_and_port())
        with environment({"AWS_ENDPOINT_URL": url}):
            bucket = boto3.resource("s3", endpoint_url=url).Bucket(f"b{uuid.uuid4().hex[:8]}")
            bucket.create()
            yield bucket
        server.stop()
