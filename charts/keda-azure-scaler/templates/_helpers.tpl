{{/* Short enough that every suffix still fits in 63 characters. */}}
{{- define "scaler.name" -}}
{{- if contains .Chart.Name .Release.Name -}}
{{- .Release.Name | trunc 50 | trimSuffix "-" -}}
{{- else -}}
{{- printf "%s-%s" .Release.Name .Chart.Name | trunc 50 | trimSuffix "-" -}}
{{- end -}}
{{- end -}}

{{- define "scaler.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "scaler.labels" -}}
{{ include "scaler.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The metadata of an object in the release's namespace. Takes the root and a suffix for the name. */}}
{{- define "scaler.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "scaler.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "scaler.labels" $root | nindent 2 }}
{{- end -}}

{{- define "scaler.tlsSecret" -}}
{{- .Values.tls.secretName | default (printf "%s-tls" (include "scaler.name" .)) -}}
{{- end -}}

{{/* A role with its binding. Takes the root, a name, a namespace (empty: the cluster) and the rules. */}}
{{- define "scaler.role" -}}
{{- $root := index . 0 -}}
{{- $name := index . 1 -}}
{{- $namespace := index . 2 -}}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" -}}
{{- range $binding := list false true }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ ternary "Binding" "" $binding }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "scaler.labels" $root | nindent 4 }}
{{- if $binding }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "scaler.name" $root }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- else }}
rules:
  {{- index $ 3 | trim | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}
