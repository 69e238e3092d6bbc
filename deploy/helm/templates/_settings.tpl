{{/* How the values become ratelimitd's flags, variables and files. */}}

{{- define "ratelimitd.args" -}}
- serve
- --policy=/etc/ratelimitd/policy/policy.yaml
- --listen=:8080
- --metrics-listen=:9090
- --admin-listen={{ if not .Values.adminTokenSecret.name }}127.0.0.1{{ end }}:8090
{{- /* Until a replica has reached Redis, it assumes the most replicas that there may be. */}}
- --instances={{ ternary .Values.autoscaling.maxReplicas .Values.replicaCount .Values.autoscaling.enabled }}
- --fallback={{ .Values.fallback }}
- --log-format=json
{{- if .Values.envoyFiles }}
- --envoy-config=/etc/ratelimitd/envoy
- --grpc-listen=:8081
- --grpc-max-connection-age=5m
{{- end }}
{{- /* Loopback is not trusted, because a mesh's sidecar hands on every pod's requests from there. No Unix socket is open. */}}
- {{ printf "--trusted-proxies=%s" (join "," .Values.trustedProxies | default "unix") | quote }}
{{- if .Values.tlsSecret }}
- --tls-cert=/etc/ratelimitd/tls/tls.crt
- --tls-key=/etc/ratelimitd/tls/tls.key
{{- if .Values.envoyFiles }}
- --grpc-tls-cert=/etc/ratelimitd/tls/tls.crt
- --grpc-tls-key=/etc/ratelimitd/tls/tls.key
{{- end }}
{{- end }}
{{- if .Values.redis.caSecret.name }}
- --redis-ca=/etc/ratelimitd/redis-ca/{{ .Values.redis.caSecret.key }}
{{- end }}
{{- if .Values.redis.clientCertSecret }}
- --redis-tls-cert=/etc/ratelimitd/redis-cert/tls.crt
- --redis-tls-key=/etc/ratelimitd/redis-cert/tls.key
{{- end }}
{{- if .Values.decisionLog }}
- --decision-log=-
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end -}}

{{- define "ratelimitd.env" -}}
{{- $redis := .Values.redis -}}
{{- if eq (empty $redis.url) (empty $redis.urlSecret.name) -}}
{{- fail "give either redis.url or redis.urlSecret.name: without Redis, each replica would grant the whole limit" -}}
{{- else if regexMatch "@|password=" $redis.url -}}
{{- fail "redis.url has credentials in it: put the URL in a Secret, and name that in redis.urlSecret" -}}
{{- end -}}
{{- with $redis.url }}
- {name: RATELIMITD_REDIS, value: {{ quote . }}}
{{- end }}
{{- range $variable, $secret := dict "REDIS" $redis.urlSecret "TOKEN" .Values.tokenSecret "ADMIN_TOKEN" .Values.adminTokenSecret }}
{{- if $secret.name }}
- {name: RATELIMITD_{{ $variable }}, valueFrom: {secretKeyRef: {{ toJson $secret }}}}
{{- end }}
{{- end }}
{{- range .Values.extraEnv }}
- {{ toJson . }}
{{- end }}
{{- end -}}

{{/* Each is mounted whole, under /etc/ratelimitd. Kubernetes would not update a single file. */}}
{{- define "ratelimitd.volumes" -}}
- {name: policy, configMap: {name: {{ .Values.policyConfigMap | default (include "ratelimitd.name" .) | quote }}}}
{{- if .Values.envoyFiles }}
- {name: envoy, configMap: {name: {{ include "ratelimitd.name" . }}-envoy}}
{{- end }}
{{- range $volume, $secret := dict "tls" .Values.tlsSecret "redis-ca" .Values.redis.caSecret.name "redis-cert" .Values.redis.clientCertSecret }}
{{- if $secret }}
- {name: {{ $volume }}, secret: {secretName: {{ quote $secret }}}}
{{- end }}
{{- end }}
{{- end -}}
