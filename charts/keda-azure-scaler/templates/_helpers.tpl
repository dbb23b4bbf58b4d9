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

{{- define "scaler.ownLabels" -}}
{{ include "scaler.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/*
The labels of an object. Takes the root, and then any maps of labels for this object only. Each key
is written once. commonLabels has the lowest priority, so it cannot change a label that is selected.
*/}}
{{- define "scaler.labels" -}}
{{- $root := first . -}}
{{- $own := include "scaler.ownLabels" $root | fromYaml -}}
{{- $labels := dict -}}
{{- range concat (list $root.Values.commonLabels $own) (rest .) -}}
{{- range $key, $value := . -}}
{{- $_ := set $labels $key $value -}}
{{- end -}}
{{- end -}}
{{- toYaml $labels -}}
{{- end -}}

{{/* helm upgrade --reuse-values does not bring in the defaults of new values, so the map may be missing. */}}
{{- define "scaler.serviceAccount" -}}
{{- (.Values.serviceAccount | default dict).name | default (include "scaler.name" .) -}}
{{- end -}}

{{/*
The metadata of an object in the release's namespace. Takes the root, a suffix for the name, and then
any maps of labels for this object only.
*/}}
{{- define "scaler.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "scaler.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "scaler.labels" (prepend (slice . 2) $root) | nindent 2 }}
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
    {{- include "scaler.labels" (list $root) | nindent 4 }}
{{- if $binding }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "scaler.serviceAccount" $root | quote }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- else }}
rules:
  {{- index $ 3 | trim | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}
