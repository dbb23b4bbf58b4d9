{{- $name := include "scaler.name" . -}}
{{- if and (not .Values.tls.enabled) (or .Values.tls.mutual .Values.tls.certManager.enabled .Values.tls.secretName) -}}
{{- fail "set tls.enabled: true, or the other tls values have no effect" -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "scaler.metadata" (list . "-config") | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "scaler.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  # A new pod is ready as soon as its cluster view is, without holding the Lease. So it can take over
  # at once when the old leader stops.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "scaler.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $identityLabels := dict }}
        {{- if .Values.workloadIdentity.enabled }}
        {{- $identityLabels = dict "azure.workload.identity/use" "true" }}
        {{- end }}
        {{- include "scaler.labels" (list . $identityLabels .Values.podLabels) | nindent 8 }}
      annotations:
        checksum/config: {{ toYaml .Values.config | sha256sum | quote }}
        {{- if .Values.workloadIdentity.enabled }}
        # Azure's webhook reads the service account only when a pod is created.
        checksum/identity: {{ toYaml .Values.workloadIdentity | sha256sum | quote }}
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "scaler.serviceAccount" . | quote }}
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      nodeSelector:
        {{- toYaml (merge (dict) (.Values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux")) | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- toYaml (dict $key .) | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if and (not .Values.affinity) (eq (int .Values.replicaCount) 1) .Values.keda }}
      affinity:
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                namespaces: [{{ quote .Values.keda.namespace }}]
                labelSelector:
                  matchLabels:
                    {{- toYaml (.Values.keda.podLabels | default (dict "app" "keda-operator")) | nindent 20 }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "scaler.selector" . | nindent 14 }}
      containers:
        - name: scaler
          {{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository }}
          {{- if .Values.image.digest }}
          image: "{{ $repository }}@{{ .Values.image.digest }}"
          {{- else }}
          image: "{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          {{- end }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --listen=:9090
            - --http-listen=:8080
            - --config=/config/config.yaml
            - --state-name={{ $name }}
            - --pod-name=$(POD_NAME)
            - --refresh-seconds={{ .Values.refreshSeconds }}
            - --max-stale-seconds={{ .Values.maxStaleSeconds }}
            - --log-level={{ .Values.logLevel }}
            {{- with .Values.namespaces }}
            - --namespaces={{ join "," . }}
            {{- end }}
            {{- with .Values.statusFrom }}
            - {{ printf "--status-from=%s" (join "," .) | quote }}
            {{- end }}
            {{- with .Values.clusterName }}
            - {{ printf "--cluster-name=%s" . | quote }}
            {{- end }}
            {{- if .Values.allowJobDeletion }}
            - --allow-job-deletion
            {{- end }}
            {{- if .Values.triggerAuthentication.enabled }}
            - --trigger-authentication
            - --keda-namespace={{ .Values.keda.namespace }}
            {{- end }}
            {{- if .Values.tls.enabled }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- if .Values.tls.mutual }}
            - --tls-client-ca=/tls/ca.crt
            {{- end }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 9090}
            - {name: http, containerPort: 8080}
          # Kubernetes' gRPC probes cannot speak TLS.
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- range $number, $secret := .Values.secrets }}
            - {name: secret-{{ $number }}, mountPath: /secrets/{{ $secret }}, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}-config}
        {{- if .Values.tls.enabled }}
        - name: tls
          secret: {secretName: {{ include "scaler.tlsSecret" . | quote }}}
        {{- end }}
        {{- range $number, $secret := .Values.secrets }}
        - name: secret-{{ $number }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if gt (int .Values.replicaCount) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "scaler.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "scaler.selector" . | nindent 6 }}
{{- end }}
