apiVersion: v1
kind: Service
metadata:
  {{- include "ratelimitd.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "ratelimitd.selector" . | nindent 4 }}
  ports:
    {{- range $name, $port := include "ratelimitd.ports" . | fromYaml }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
{{- if .Values.envoyFiles }}
---
# Envoy keeps one connection to each address, so it needs those of the pods to spread its calls.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ratelimitd.name" . }}-headless
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ratelimitd.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "ratelimitd.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 8081, targetPort: grpc}
{{- end }}
