# An autoscaling GPU cluster on AWS for `ray up cluster.yaml`. See docs/cluster.md.
# Before the first start, put in your own bucket, and make the two profiles from jobs/aws/roles.template.
cluster_name: raycls
max_workers: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # stopped nodes would go on costing for their disks

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py312 # without CUDA, since torch's wheels bring their own
  container_name: raycls
  run_options:
    - --ulimit nofile=65536:65536
    - --env RAYCLS_RESULTS=s3://YOUR-BUCKET/raycls
    - --env RAYCLS_MAX_GPUS=8 # max_workers times the GPUs of one
    - --env NVIDIA_VISIBLE_DEVICES=all
    - --env NVIDIA_DRIVER_CAPABILITIES=compute,utility
    - --env RAY_USAGE_STATS_ENABLED=0

auth_mode: token

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
      IamInstanceProfile: {Name: raycls-head}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      IamInstanceProfile: {Name: raycls-worker}

# Every node gets the same versions, whenever it starts. Each job brings its own copy of the code.
file_mounts:
  ~/raycls-aws: jobs/aws
setup_commands:
  - pip install --no-deps --requirement ~/raycls-aws/requirements.txt
head_setup_commands: []
worker_setup_commands: []

# The dashboard, which runs any job that it is sent, stays on the head's loopback: reach it with `ray dashboard`.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
