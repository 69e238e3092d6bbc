{{- if and .Values.policy .Values.policyConfigMap }}
{{- fail "give policy or policyConfigMap, and not both" }}
{{- else if not (or .Values.policy .Values.policyConfigMap .Values.envoyFiles) }}
{{- fail "there are no limits: give --set-file policy=policy.yaml, on each upgrade too" }}
{{- else if not .Values.policyConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ratelimitd.metadata" . | nindent 2 }}
data:
  {{- dict "policy.yaml" (.Values.policy | default "limits: []") | toYaml | nindent 2 }}
{{- end }}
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
