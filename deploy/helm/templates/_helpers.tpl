{{- define "ratelimitd.name" -}}
{{- $ofRelease := ternary .Release.Name (printf "%s-ratelimitd" .Release.Name) (contains "ratelimitd" .Release.Name) -}}
{{- .Values.fullnameOverride | default $ofRelease | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "ratelimitd.selector" -}}
app.kubernetes.io/name: ratelimitd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "ratelimitd.labels" -}}
{{ include "ratelimitd.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end -}}

{{- define "ratelimitd.metadata" -}}
name: {{ include "ratelimitd.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "ratelimitd.labels" . | nindent 2 }}
{{- end -}}

{{- define "ratelimitd.image" -}}
{{- $repository := required "image.repository is required: build the Dockerfile, and push it to your registry" .repository -}}
{{- $tag := required "image.tag is required" .tag -}}
{{ $repository }}:{{ ternary $tag (int64 $tag) (kindIs "string" $tag) }}
{{- end -}}

{{/* The ports that other pods can reach, by name. */}}
{{- define "ratelimitd.ports" -}}
{{ ternary "https" "http" (ne .Values.tlsSecret "") }}: 8080
metrics: 9090
{{- if .Values.envoyFiles }}
grpc: 8081
{{- end }}
{{- if .Values.adminTokenSecret.name }}
admin: 8090
{{- end }}
{{- end -}}
