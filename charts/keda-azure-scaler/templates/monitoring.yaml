{{- $name := include "scaler.name" . -}}
{{- if .Values.monitoring.serviceMonitor }}
# The main Service selects only the leader. This Service selects every replica.
apiVersion: v1
kind: Service
metadata:
  {{- include "scaler.metadata" (list . "-metrics" (dict "app.kubernetes.io/component" "metrics")) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "scaler.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "scaler.metadata" (list . "" .Values.monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "scaler.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - {port: http, path: /metrics}
{{- end }}
{{- if .Values.monitoring.alerts }}
{{- if not .Values.monitoring.serviceMonitor }}
{{- fail "set monitoring.serviceMonitor: true, as the alerts use its labels" }}
{{- end }}
{{- $ours := printf "namespace=%q,service=\"%s-metrics\"" .Release.Namespace $name }}
{{- $wait := .Values.monitoring.buildWaitSeconds | int | toString }}
{{- /* helm upgrade --reuse-values does not bring in the defaults of new values. */}}
{{- $backlog := .Values.monitoring.backlogSeconds | default 900 | int | printf "%ds" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "scaler.metadata" (list . "" .Values.monitoring.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "OURS" $ours | replace "BUILD_WAIT" $wait | replace "BACKLOG_PERIOD" $backlog | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "scaler.metadata" (list . "-dashboard" (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  keda-azure-scaler.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
