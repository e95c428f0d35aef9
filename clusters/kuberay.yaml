# One job on a cluster of its own, for KubeRay 1.7. Fill in each YOUR-..., then: kubectl apply -f FILE
# The node labels are Karpenter's on AWS. On GKE, spot machines have cloud.google.com/gke-spot: "true".
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: hardmile
spec:
  entrypoint: >-
    hardmile generate cluster=a100 planner=pdm_closed samples=16000
    logs=s3://YOUR-BUCKET/logs out=s3://YOUR-BUCKET/runs/first
  submissionMode: SidecarMode  # in the head's pod, and so never on a spot machine
  backoffLimit: 5  # each retry gets a new cluster, and resumes from out=
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600  # time to read the logs
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token  # KubeRay makes one, in a Secret with the cluster's name
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"  # it runs the driver, and no stage
        disable-usage-stats: "true"
      template:
        metadata:
          labels: &ours
            hardmile/job: hardmile
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            karpenter.sh/do-not-disrupt: "true"
        spec:
          serviceAccountName: hardmile-head
          restartPolicy: Never
          nodeSelector:
            karpenter.sh/capacity-type: on-demand
          securityContext: &unprivileged
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray
              image: &image YOUR-REGISTRY/hardmile:0.1.0
              securityContext: &confined
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              resources:
                requests: &head {cpu: "4", memory: 24Gi}
                limits: *head
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          metadata:
            labels: *ours
          spec:
            serviceAccountName: hardmile-worker
            restartPolicy: Never
            nodeSelector:
              karpenter.sh/capacity-type: spot
            securityContext: *unprivileged
            containers:
              - name: ray
                image: *image
                securityContext: *confined
                resources:
                  requests: &cpu {cpu: "30", memory: 110Gi, ephemeral-storage: 50Gi}
                  limits: *cpu
      # A pod takes a whole machine, since a world model's ranks must share one.
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 2
        rayStartParams: {}
        template:
          metadata:
            labels: *ours
          spec:
            serviceAccountName: hardmile-worker
            restartPolicy: Never
            nodeSelector:
              karpenter.sh/capacity-type: spot
              node.kubernetes.io/instance-type: p4d.24xlarge  # for cluster=h100: p5.48xlarge, with cpu: "184"
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            securityContext: *unprivileged
            containers:
              - name: ray
                image: *image
                securityContext: *confined
                resources:
                  requests: &gpu {cpu: "90", memory: 1000Gi, nvidia.com/gpu: "8", ephemeral-storage: 200Gi}
                  limits: *gpu
---
# Give both accounts access to the bucket by your cloud's workload identity, so that no key is stored.
# They are two because KubeRay lets the head's manage pods.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hardmile-head
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hardmile-worker
automountServiceAccountToken: false
---
# The job's pods hear only one another, and the operator. `kubectl port-forward` is not affected.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: hardmile
spec:
  podSelector:
    matchLabels:
      hardmile/job: hardmile
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              hardmile/job: hardmile
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: YOUR-OPERATOR-NAMESPACE
          podSelector:
            matchLabels:
              app.kubernetes.io/name: kuberay-operator
      ports:
        - {protocol: TCP, port: 8265}
