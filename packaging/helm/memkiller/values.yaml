# The policy, with the keys of docs/policy.md. Here log_format is json and metrics_listen is ":9471"
# unless you set them. The agents load a change without a restart.
policy: {}

# `make image` builds an image of this name, to be imported on each node. Change both to pull from a registry.
image:
  repository: localhost/memkiller
  tag: local
  pullPolicy: IfNotPresent
imagePullSecrets: []

lease:
  # Lets the agents keep Lease objects in their own namespace. A policy that uses `lease` implies it.
  enabled: false

surge:
  # Lets `standby: auto` surge a Deployment. Each agent may then relabel and delete pods, and an
  # admission policy confines that to its own node. It needs Kubernetes 1.30 or later.
  enabled: false

podMonitor:
  # It needs the Prometheus Operator. The pods have the usual scrape annotations in any case.
  enabled: false
  labels: {}
  interval: 30s

# There is no limit, because an agent that is killed or throttled is late for a drain.
resources:
  requests:
    cpu: 10m
    memory: 48Mi

# A worker can be on any node, whatever its taints.
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
# With none, the chart makes a class that is evicted last and preempts nothing.
priorityClassName: ""
podAnnotations: {}
podLabels: {}
