apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ratelimitd.metadata" . | nindent 2 }}
data:
  {{- dict "policy.yaml" .Values.policy | toYaml | nindent 2 }}
{{- with .Values.envoyFiles }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ratelimitd.name" $ }}-envoy
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "ratelimitd.labels" $ | nindent 4 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
