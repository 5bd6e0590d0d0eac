# A Ray cluster on AWS: a CPU head, and GPU workers that start when a job needs them.
# Put your bucket's name for BUCKET and your region's image for AMI, and see docs/cluster.md.
#
#   ray up cluster.yaml           # from this folder
#   ray dashboard cluster.yaml    # an SSH tunnel to http://localhost:8265
#   tabtide submit quickstart gpus=0.25 --address http://localhost:8265
#   ray down cluster.yaml

cluster_name: tabtide
max_workers: 6
idle_timeout_minutes: 5

# `ray up` makes a token in ~/.ray/auth_token, and gives it to every node.
auth_mode: token
auth:
  ssh_user: ubuntu

# Ray's own security group admits SSH, and traffic between the nodes. This adds nothing to it.
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the drivers, which hold the tables and write the results
    node_config:
      InstanceType: m7i.2xlarge
      # The head may not read AWS's list of images, so look the id up yourself:
      #   aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text --name \
      #     /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      ImageId: &image AMI
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}}
  one_gpu:  # an L4 with 24 GB, which several small models share
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}  # the work of a lost node goes on elsewhere
  four_gpus:  # L40S with 48 GB each, for language models
    min_workers: 0
    max_workers: 2
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6e.12xlarge
      ImageId: *image
      BlockDeviceMappings: *disk

# The nodes get tabtide's libraries, and its code comes with each job. The head resolves the versions
# once, and every worker installs those, since Ray refuses a node that has another version.
file_mounts:
  ~/tabtide/pyproject.toml: pyproject.toml
  ~/tabtide/constraints.txt: constraints.txt
cluster_synced_files: [~/tabtide/requirements.txt]
setup_commands:
  - sudo apt-get update -q && sudo apt-get install -qy python3-venv python3-dev
  - python3 -m venv ~/venv && ~/venv/bin/pip install -q uv
  - sudo ln -sf ~/venv/bin/ray /usr/local/bin/ray
head_setup_commands:
  - >-
    echo boto3 | ~/venv/bin/uv pip compile -q --python ~/venv/bin/python - ~/tabtide/pyproject.toml
    --extra backbones --extra deepspeed --extra llm
    --constraints ~/tabtide/constraints.txt --output-file ~/tabtide/requirements.txt
  - &install ~/venv/bin/uv pip install -q --python ~/venv/bin/python -r ~/tabtide/requirements.txt
worker_setup_commands:
  - *install

# The shared storage is a bucket. Only the head writes to it, with the role that `ray up` gives it.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; TABTIDE_STORAGE=s3://BUCKET/tabtide
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
