# A small head, and spot GPU workers that exist only while there are trials. See docs/cluster.md.
cluster_name: ssel
auth_mode: token
max_workers: 16
upscaling_speed: 16
idle_timeout_minutes: 2

# The default network's firewall admits no Ray port from outside.
provider:
  type: gcp
  project_id: YOUR_PROJECT
  region: us-central1
  availability_zone: us-central1-a
  cache_stopped_nodes: false  # a stopped machine's disk is still billed
auth:
  ssh_user: ubuntu

docker:
  image: YOUR_REGISTRY/YOUR_PROJECT/ssel/ssel
  container_name: ssel
  pull_before_run: true
  worker_run_options: [--gpus=all]
initialization_commands:
  - gcloud auth configure-docker YOUR_REGISTRY --quiet

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      machineType: n2-standard-4
      disks: &disk
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 200
            diskType: zones/us-central1-a/diskTypes/pd-balanced
            sourceImage: YOUR_DISK_IMAGE
  gpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 8, GPU: 1}
    node_config:
      machineType: g2-standard-8
      disks: *disk
      scheduling:
        provisioningModel: SPOT
        instanceTerminationAction: DELETE
        onHostMaintenance: TERMINATE
      serviceAccounts:
        - email: ssel-worker@YOUR_PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]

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
