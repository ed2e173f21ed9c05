{{- if .Values.broken }}
# Only the API server objects to this key, so Helm records a failed release.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-broken
data:
  "not a key": ""
{{- end }}
