# Runs the grid on a cluster of its own, which scales from no worker and is deleted at the end.
# See docs/cluster.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: ssel
spec:
  entrypoint: python /ssel/jobs/full_grid.py data_root=YOUR_BUCKET/data --out YOUR_BUCKET/runs/full_grid
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # if the head is lost, a new cluster resumes from --out
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          serviceAccountName: ssel
          containers:
            - name: head
              image: YOUR_REGISTRY/ssel
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {memory: 8Gi}
              env:
                - name: WANDB_API_KEY
                  valueFrom:
                    secretKeyRef: {name: wandb, key: key, optional: true}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: ssel
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
              - {key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: YOUR_REGISTRY/ssel
                resources:
                  requests: {cpu: "6", memory: 20Gi}
                  limits: {cpu: "6", memory: 20Gi, nvidia.com/gpu: 1}
