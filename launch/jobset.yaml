# One v6e-16 slice on GKE: four hosts of four chips. Fill in IMAGE and BUCKET, then
#   kubectl apply -f launch/jobset.yaml          (add --dry-run=server to check it first)
# For another slice, change the two selectors, and set parallelism and completions to its hosts.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: t2t-jax
  annotations:
    alpha.jobset.sigs.k8s.io/exclusive-topology: cloud.google.com/gke-nodepool
spec:
  failurePolicy:
    maxRestarts: 50 # when one pod fails, all start again and resume from the last checkpoint
  replicatedJobs:
    - name: slice
      replicas: 1
      template:
        spec:
          parallelism: 4
          completions: 4
          backoffLimit: 0
          template:
            spec:
              restartPolicy: Never
              terminationGracePeriodSeconds: 120
              nodeSelector:
                cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
                cloud.google.com/gke-tpu-topology: 4x4
              containers:
                - name: t2t-jax
                  image: IMAGE
                  args: [train, --config, multi30k, --workdir, "gs://BUCKET/run"]
                  ports:
                    - containerPort: 8471 # between the chips
                    - containerPort: 8482 # JAX's coordinator
                  resources:
                    limits:
                      google.com/tpu: 4
