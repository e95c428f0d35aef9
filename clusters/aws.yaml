# Fill in each YOUR-..., then, from a machine that reaches the private subnet:
#   ray up clusters/aws.yaml
#   ray dashboard clusters/aws.yaml
#   hardmile submit generate cluster=a100 planner=pdm_closed logs=s3://YOUR-BUCKET/logs out=s3://YOUR-BUCKET/run
cluster_name: hardmile
auth_mode: token  # `ray up` copies ~/.ray/auth_token to each machine, and first makes it if need be
max_workers: 18
upscaling_speed: 4
idle_timeout_minutes: 2

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu
docker:
  image: YOUR-REGISTRY/hardmile:0.1.0
  container_name: hardmile
  # As root, since the token and the SSH key are mounted for the host's user alone.
  run_options: [--user=root, --ulimit=nofile=65536:65536]
initialization_commands:
  - aws ecr get-login-password --region us-west-2 | docker login --username AWS --password-stdin YOUR-REGISTRY

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver, and no stage
    node_config:
      <<: &machine
        ImageId: YOUR-AMI  # with Docker, NVIDIA's container toolkit and driver 580 or later
        SubnetIds: [YOUR-PRIVATE-SUBNET]
        # It admits its own members, and SSH from you. Given none, Ray makes one with SSH open to the world.
        SecurityGroupIds: [YOUR-SECURITY-GROUP]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true}}
      InstanceType: m6i.2xlarge
      # The bucket, the registry, and starting machines with the workers' role. Ray's default may do far more.
      IamInstanceProfile: {Name: YOUR-HEAD-PROFILE}
  cpu:
    min_workers: 0
    max_workers: 16
    resources: {}  # Ray asks EC2
    node_config: &worker
      <<: *machine
      InstanceType: m6i.8xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: YOUR-WORKER-PROFILE}  # the bucket and the registry
  a100:
    min_workers: 0
    max_workers: 2
    resources: {}
    node_config: {<<: *worker, InstanceType: p4d.24xlarge}
  h100:
    min_workers: 0
    max_workers: 0  # for cluster=h100, swap this number with that of a100
    resources: {}
    node_config: {<<: *worker, InstanceType: p5.48xlarge}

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
