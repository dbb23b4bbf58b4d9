{{- if .Values.tls.certManager.enabled }}
{{- $name := include "scaler.name" . }}
{{- $issuer := .Values.tls.certManager.issuerRef }}
{{- $_ := required "set tls.certManager.issuerRef.name" $issuer.name }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "scaler.metadata" (list . "") | nindent 2 }}
spec:
  secretName: {{ include "scaler.tlsSecret" . | quote }}
  usages: [digital signature, key encipherment, server auth]
  dnsNames:
    {{- range list "" ".svc" ".svc.cluster.local" }}
    - {{ $name }}.{{ $.Release.Namespace }}{{ . }}
    {{- end }}
  issuerRef:
    {{- toYaml $issuer | nindent 4 }}
{{- if .Values.tls.mutual }}
{{- if ne (toString $issuer.kind) "ClusterIssuer" }}
{{- fail "set tls.certManager.issuerRef.kind: ClusterIssuer, as KEDA's certificate is made in keda.namespace" }}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-client
  namespace: {{ .Values.keda.namespace | quote }}
  labels:
    {{- include "scaler.labels" (list .) | nindent 4 }}
spec:
  secretName: {{ $name }}-client-tls
  commonName: keda-operator
  # KEDA goes on using a certificate that has been renewed, until its operator restarts.
  duration: {{ .Values.tls.certManager.clientDuration | default "87600h" | quote }}
  usages: [digital signature, key encipherment, client auth]
  issuerRef:
    {{- toYaml $issuer | nindent 4 }}
{{- end }}
{{- end }}
