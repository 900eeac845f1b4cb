{{/* Settings are variables and not flags where they can be, so that `kubectl exec … topostream explain` has them too. */}}
{{- define "topostream.env" -}}
{{- $env := dict "TOPOSTREAM_LISTEN" "0.0.0.0:9464" -}}
{{- if ne (include "topostream.prefix" .) "topostream" -}}
  {{- $_ := set $env "TOPOSTREAM_PREFIX" (include "topostream.prefix" .) -}}
{{- end -}}
{{- if .Values.page.expose -}}
  {{- $service := printf "%s.%s" (include "topostream.name" .) .Release.Namespace -}}
  {{- $names := list (include "topostream.name" .) $service (print $service ".svc") (print $service ".svc.cluster.local") -}}
  {{- $_ := set $env "TOPOSTREAM_PAGE" "0.0.0.0:8464" -}}
  {{- $_ := set $env "TOPOSTREAM_PAGE_HOSTS" (concat $names .Values.page.hosts | join ",") -}}
{{- end -}}

{{- $kafka := .Values.kafka -}}
{{- $sasl := $kafka.sasl -}}
{{- $oauth := eq $sasl.mechanism "OAUTHBEARER" -}}
{{- if $kafka.brokers -}}
  {{- $_ := set $env "TOPOSTREAM_KAFKA" (join "," $kafka.brokers) -}}
{{- else -}}
  {{- $_ := set $env "TOPOSTREAM_DATA" "/var/lib/topostream" -}}
{{- end -}}
{{- $security := dict "MECHANISM" $sasl.mechanism "OAUTH_TOKEN_URL" $sasl.oauth.tokenUrl "OAUTH_SCOPE" $sasl.oauth.scope -}}
{{- $_ := set $security ($oauth | ternary "OAUTH_CLIENT_ID" "USERNAME") $sasl.username -}}
{{- $extensions := list -}}
{{- range $name, $value := $sasl.oauth.extensions }}{{ $extensions = append $extensions (print $name "=" $value) }}{{ end -}}
{{- $_ := set $security "OAUTH_EXTENSIONS" (join "," $extensions) -}}
{{- if or $kafka.tls.enabled $sasl.mechanism -}}
  {{- $protocol := print (empty $sasl.mechanism | ternary "" "SASL_") ($kafka.tls.enabled | ternary "SSL" "PLAINTEXT") -}}
  {{- $_ := set $security "PROTOCOL" $protocol -}}
{{- end -}}
{{- range $volume, $secret := include "topostream.kafkaSecrets" . | fromYaml -}}
  {{- range $setting, $file := $secret.files -}}
    {{- $_ := set $security $setting (printf "/etc/topostream-%s/%s" $volume $file) -}}
  {{- end -}}
{{- end -}}
{{- range $setting, $value := $security -}}
  {{- if $value }}{{ $_ := set $env (print "TOPOSTREAM_KAFKA_" $setting) $value }}{{ end -}}
{{- end -}}

{{- range $name, $value := mergeOverwrite $env .Values.env }}
{{- /* The kubelet would expand $(NAME), and it reads $$ as $. */}}
- {name: {{ toJson $name }}, value: {{ replace "$" "$$" $value | toJson }}}
{{- end }}
{{- with $sasl.passwordSecret }}
- name: TOPOSTREAM_KAFKA_{{ $oauth | ternary "OAUTH_CLIENT_SECRET" "PASSWORD" }}
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: {{ quote $sasl.passwordKey }}}
{{- end }}
{{- end -}}

{{/* The Secrets and the token to mount, by volume. Each file is listed under the setting that names it. */}}
{{- define "topostream.kafkaSecrets" -}}
{{- with .Values.kafka.tls.caSecret }}
kafka-ca: {name: {{ quote . }}, files: {CA_FILE: ca.crt}}
{{- end }}
{{- with .Values.kafka.tls.clientSecret }}
kafka-client: {name: {{ quote . }}, files: {CERT_FILE: tls.crt, KEY_FILE: tls.key}}
{{- end }}
{{- with .Values.kafka.sasl.oauth.caSecret }}
kafka-issuer: {name: {{ quote . }}, files: {OAUTH_CA_FILE: ca.crt}}
{{- end }}
{{- with .Values.kafka.sasl.oauth.tokenSecret }}
kafka-token: {name: {{ quote . }}, files: {OAUTH_TOKEN_FILE: token}}
{{- end }}
{{- with .Values.kafka.sasl.oauth.audience }}
kafka-token: {audience: {{ toJson . }}, files: {OAUTH_TOKEN_FILE: token}}
{{- end }}
{{- end -}}
