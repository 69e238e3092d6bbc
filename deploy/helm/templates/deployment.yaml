apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "ratelimitd.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "ratelimitd.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "ratelimitd.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" "serviceAccountName" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "ratelimitd.selector" . | nindent 14 }}
      containers:
        - name: ratelimitd
          image: {{ include "ratelimitd.image" .Values.image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "ratelimitd.args" . | nindent 12 }}
          env:
            {{- include "ratelimitd.env" . | trim | nindent 12 }}
          ports:
            {{- range $name, $port := include "ratelimitd.ports" . | fromYaml }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          {{- $scheme := ternary "HTTPS" "HTTP" (ne .Values.tlsSecret "") }}
          readinessProbe:
            httpGet: {path: /readyz, port: 8080, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe: # it does not depend on Redis, and is slow to fail so that a spike restarts nothing
            httpGet: {path: /healthz, port: 8080, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            {{- range include "ratelimitd.volumes" . | fromYamlArray }}
            - {name: {{ .name }}, mountPath: /etc/ratelimitd/{{ .name }}, readOnly: true}
            {{- end }}
      volumes:
        {{- include "ratelimitd.volumes" . | nindent 8 }}
