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
