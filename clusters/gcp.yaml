# Fill in each YOUR-..., then, from a machine that reaches the private subnet:
#   ray up clusters/gcp.yaml
#   ray dashboard clusters/gcp.yaml
#   hardmile submit generate cluster=a100 planner=pdm_closed logs=gs://YOUR-BUCKET/logs out=gs://YOUR-BUCKET/run
cluster_name: hardmile
auth_mode: token  # `ray up` copies ~/.ray/auth_token to each machine, and first makes it if need be
max_workers: 18
upscaling_speed: 4
idle_timeout_minutes: 2

provider:
  type: gcp
  project_id: YOUR-PROJECT
  region: us-central1
  availability_zone: us-central1-a
  use_internal_ips: true
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu
docker:
  image: us-central1-docker.pkg.dev/YOUR-PROJECT/YOUR-REPOSITORY/hardmile:0.1.0
  container_name: hardmile
  # As root, since the token and the SSH key are mounted for the host's user alone.
  run_options: [--user=root, --ulimit=nofile=65536:65536]
initialization_commands:
  - gcloud auth configure-docker --quiet us-central1-docker.pkg.dev

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver, and no stage
    node_config:
      <<: &machine
        # Without accessConfigs there is no public address. Do not use the network `default`, whose firewall
        # has SSH open to the world: yours admits its own range, and SSH from you.
        networkInterfaces:
          - subnetwork: projects/YOUR-PROJECT/regions/us-central1/subnetworks/YOUR-PRIVATE-SUBNET
            nicType: GVNIC
        disks:
          - boot: true
            autoDelete: true
            type: PERSISTENT
            initializeParams:
              diskSizeGb: 300
              diskType: zones/us-central1-a/diskTypes/pd-balanced
              sourceImage: YOUR-IMAGE  # with Docker, NVIDIA's container toolkit and driver 580 or later
      machineType: n2-standard-8
      # The bucket, the registry, and starting machines with the workers' account.
      serviceAccounts:
        - email: YOUR-HEAD-ACCOUNT@YOUR-PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]
  cpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 32, memory: 110_000_000_000}  # bytes for actors; the object store needs the rest
    node_config: &worker
      <<: *machine
      machineType: n2-standard-32
      scheduling: {provisioningModel: SPOT, instanceTerminationAction: DELETE, onHostMaintenance: TERMINATE}
      serviceAccounts:  # the bucket and the registry
        - email: YOUR-WORKER-ACCOUNT@YOUR-PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]
  a100:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 96, GPU: 8, memory: 1_100_000_000_000}
    node_config: {<<: *worker, machineType: a2-ultragpu-8g}
  h100:
    min_workers: 0
    max_workers: 0  # for cluster=h100, swap this number with that of a100
    resources: {CPU: 208, GPU: 8, memory: 1_600_000_000_000}
    node_config: {<<: *worker, machineType: a3-highgpu-8g}

# Empty, since Ray's defaults would install packages over those of the image.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
