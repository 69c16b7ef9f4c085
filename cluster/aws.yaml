# A small head, and spot GPU workers that exist only while there are trials. See docs/cluster.md.
cluster_name: ssel
auth_mode: token
max_workers: 16
upscaling_speed: 16
idle_timeout_minutes: 2

# The security group that Ray makes admits SSH and the cluster's own nodes, and nothing else.
provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false  # a stopped machine's disk is still billed
auth:
  ssh_user: ubuntu

docker:
  image: YOUR_REGISTRY/ssel
  container_name: ssel
  pull_before_run: true
  worker_run_options: [--gpus=all]
initialization_commands:
  - aws ecr get-login-password --region us-east-1 | docker login --username AWS --password-stdin YOUR_REGISTRY

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: YOUR_AMI
      IamInstanceProfile: {Name: ssel-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
  gpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: YOUR_AMI
      IamInstanceProfile: {Name: ssel-worker}
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk

# Ray's default commands would install a nightly Ray and open the dashboard on every interface.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
