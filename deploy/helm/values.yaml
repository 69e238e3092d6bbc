# docs/kubernetes.md has the steps. image.repository, image.tag, a Redis and some limits are required.

# Names the Deployment and the Service. By default they are named after the release.
fullnameOverride: ""

image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicaCount: 2

# The policy's text: --set-file policy=policy.yaml. Replicas reload it without a restart.
policy: ""
# Or a ConfigMap of your own, with the key policy.yaml.
policyConfigMap: ""

# Files of envoyproxy/ratelimit, by name: --set-file 'envoyFiles.shop\.yaml=shop.yaml'. With any, Envoy's gRPC service is on port 8081.
envoyFiles: {}

redis:
  # Either a URL with no password in it, or a Secret that holds the whole URL.
  url: ""
  urlSecret: {name: "", key: url}
  # A Secret with the authority to trust for rediss://.
  caSecret: {name: "", key: ca.crt}
  # A kubernetes.io/tls Secret with a client certificate.
  clientCertSecret: ""

# When Redis is down: local_share, allow_all or deny_all.
fallback: local_share

# The token that the JSON API and gRPC require. Without one, any pod that can reach them may charge any key.
tokenSecret: {name: "", key: token}
# The admin page's token. Without one, the page is reached only by kubectl port-forward.
adminTokenSecret: {name: "", key: token}
# A kubernetes.io/tls Secret, for HTTPS and gRPC. A renewed certificate needs no restart.
tlsSecret: ""

# Addresses and ranges of the proxies that may use forward auth, which needs no token: --set 'trustedProxies={10.0.3.0/24}'.
trustedProxies: []

# Write denied requests to standard output.
decisionLog: false

# For example [--log-level=debug], and [{name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://collector:4318"}].
extraArgs: []
extraEnv: []

# There is no CPU limit, because throttling would delay every request that asks.
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 512Mi}

# On OpenShift, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

serviceAccountName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

disruptionBudget:
  enabled: true
  maxUnavailable: 1

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  targetCPUPercent: 70

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  # Those that your Prometheus selects by. kube-prometheus-stack wants {release: ITS-RELEASE}.
  labels: {}
  # The text of a rules file, for a PrometheusRule: --set-file serviceMonitor.rules=deploy/alerts.yaml.
  rules: ""

# Who may connect, as lists of NetworkPolicy peers. An empty list admits nobody.
networkPolicy:
  enabled: false
  callers: [{podSelector: {}}] # this namespace only; add an ingress controller's
  scrapers: []
  operators: []
