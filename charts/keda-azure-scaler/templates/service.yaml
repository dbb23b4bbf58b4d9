apiVersion: v1
kind: Service
metadata:
  {{- include "scaler.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    {{- include "scaler.selector" . | nindent 4 }}
    keda-azure-scaler/holder: {{ include "scaler.name" . }}
  ports:
    - {name: grpc, port: 9090, targetPort: grpc, appProtocol: {{ ternary "tls" "grpc" .Values.tls.enabled }}}
    - {name: http, port: 8080, targetPort: http}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "scaler.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "scaler.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9090}]
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ .Values.keda.namespace | quote }}
          podSelector:
            matchLabels:
              {{- toYaml (.Values.keda.podLabels | default (dict "app" "keda-operator")) | nindent 14 }}
    - ports: [{port: 8080}]
      from:
        {{- toYaml (.Values.networkPolicy.httpFrom | default (list (dict "namespaceSelector" dict))) | nindent 8 }}
{{- end }}
