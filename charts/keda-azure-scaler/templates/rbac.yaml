{{- define "scaler.rules.own" -}}
{{- $name := include "scaler.name" . -}}
# Kubernetes cannot limit `create` by name.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, patch], resourceNames: [{{ $name }}]}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], verbs: [get, patch], resourceNames: [{{ $name }}, {{ $name }}-history]}
# The leader labels its pod, for the Service to select.
- {apiGroups: [""], resources: [pods], verbs: [list, patch]}
{{- end -}}

{{- define "scaler.rules.watch" -}}
- {apiGroups: [keda.sh], resources: [scaledjobs], verbs: [get, list, watch]}
# A ScaledObject names the workload whose pods are its agents.
- {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [get]}
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch{{ if .Values.allowJobDeletion }}, delete{{ end }}]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- if .Values.triggerAuthentication.enabled }}
- {apiGroups: [keda.sh], resources: [triggerauthentications], verbs: [get]}
{{ include "scaler.rules.secrets" . }}
{{- end }}
{{- end -}}

{{- define "scaler.rules.secrets" -}}
{{- $names := .Values.triggerAuthentication.secretNames -}}
- {apiGroups: [""], resources: [configmaps], verbs: [get]}
{{- /* Kubernetes reads an empty resourceNames as every name, so an empty list must give no rule. */}}
{{- if $names }}
- {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: {{ toJson $names }}}
{{- else if not (kindIs "slice" $names) }}
- {apiGroups: [""], resources: [secrets], verbs: [get]}
{{- end }}
{{- end -}}

{{- define "scaler.rules.clusterAuthentication" -}}
- {apiGroups: [keda.sh], resources: [clustertriggerauthentications], verbs: [get]}
{{- end -}}

{{- $name := include "scaler.name" . -}}
{{- $outside := printf "%s:%s" .Release.Namespace $name -}}
{{- $authentication := .Values.triggerAuthentication -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "scaler.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "scaler.labels" (list .) | nindent 4 }}
  {{- with .Values.workloadIdentity }}
  {{- if and .enabled (or .clientId .tenantId) }}
  annotations:
    {{- with .clientId }}
    azure.workload.identity/client-id: {{ quote . }}
    {{- end }}
    {{- with .tenantId }}
    azure.workload.identity/tenant-id: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- end }}
{{- include "scaler.role" (list . $name .Release.Namespace (include "scaler.rules.own" .)) }}
{{- range .Values.namespaces | default (list "") }}
{{- include "scaler.role" (list $ $outside . (include "scaler.rules.watch" $)) }}
{{- end }}
{{- if and $authentication.enabled (or $authentication.clusterWide (not .Values.namespaces)) }}
{{- $shared := printf "%s:authentication" $outside }}
{{- include "scaler.role" (list . $shared "" (include "scaler.rules.clusterAuthentication" .)) }}
{{- if .Values.namespaces }}
{{- include "scaler.role" (list . $shared .Values.keda.namespace (include "scaler.rules.secrets" .)) }}
{{- end }}
{{- end }}
