{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "ratelimitd.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "ratelimitd.selector" $ | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule with no peers would admit everyone, so it is left out. */}}
  ingress:
    {{- with .callers }}
    - {from: {{ toJson . }}, ports: [{port: 8080}, {port: 8081}]}
    {{- end }}
    {{- with .scrapers }}
    - {from: {{ toJson . }}, ports: [{port: 9090}]}
    {{- end }}
    {{- with .operators }}
    - {from: {{ toJson . }}, ports: [{port: 8090}]}
    {{- end }}
{{- if and $.Values.serviceMonitor.enabled (not .scrapers) }}
{{- fail "networkPolicy.scrapers is empty, so Prometheus could not reach what serviceMonitor names" }}
{{- end }}
{{- end }}
{{- end }}
