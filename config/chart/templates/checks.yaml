{{- /* Values that do not go together. The schema checks each one alone. */ -}}
{{- $kafka := .Values.kafka -}}
{{- $sasl := $kafka.sasl -}}
{{- $oauth := $sasl.oauth -}}

{{- if not .Values.image.repository -}}
  {{- fail "set image.repository. No image is published, so build the Dockerfile and push it to a registry of yours." -}}
{{- end -}}
{{- $name := include "topostream.name" . -}}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,51}$" $name) -}}
  {{- fail (print "the release's objects would be named " $name ", but that must start with a letter, and have no dot and at most 52 characters") -}}
{{- end -}}

{{- /* Another prefix means another Lease, so in a rolling update the old pod and the new would both bind. */ -}}
{{- range $kind := list "Deployment" "StatefulSet" -}}
  {{- $running := lookup "apps/v1" $kind $.Release.Namespace $name -}}
  {{- if or (dig "spec" "replicas" 0 $running) (dig "status" "replicas" 0 $running) -}}
    {{- $old := "topostream" -}}
    {{- range $running.spec.template.spec.containers -}}
      {{- range .env }}{{ if eq .name "TOPOSTREAM_PREFIX" }}{{ $old = .value }}{{ end }}{{ end -}}
    {{- end -}}
    {{- if ne $old (include "topostream.prefix" $) -}}
      {{- fail (print "the prefix is now " $old ". To change it, first upgrade with replicas=0, or two pods could grant one device.") -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- /* Secrets must not be in Helm's values or the pod's spec, and the other two bear on more than the variable. */ -}}
{{- $values := dict "KAFKA" "kafka.brokers" "PREFIX" "prefix" "KAFKA_PASSWORD" "kafka.sasl.passwordSecret" "KAFKA_OAUTH_CLIENT_SECRET" "kafka.sasl.passwordSecret" -}}
{{- range $variable, $value := $values -}}
  {{- if hasKey $.Values.env (print "TOPOSTREAM_" $variable) -}}
    {{- fail (printf "set %s, and not env.TOPOSTREAM_%s" $value $variable) -}}
  {{- end -}}
{{- end -}}

{{- if $kafka.brokers -}}
  {{- if .Values.storage.persistent -}}
    {{- fail "storage.persistent does not go with kafka.brokers, since the topics are then in Kafka" -}}
  {{- end -}}
{{- else -}}
  {{- if or $kafka.tls.enabled $sasl.mechanism $kafka.replication $kafka.partitions -}}
    {{- fail "the other values under kafka need kafka.brokers" -}}
  {{- end -}}
  {{- if and .Values.page.expose (gt (int .Values.replicas) 1) -}}
    {{- fail "page.expose needs one replica, or kafka.brokers: the Service would also lead to a standby, whose page is empty or old" -}}
  {{- end -}}
{{- end -}}
{{- if and .Values.storage.className (not .Values.storage.persistent) -}}
  {{- fail "storage.className needs storage.persistent" -}}
{{- end -}}
{{- if and .Values.page.hosts (not .Values.page.expose) -}}
  {{- fail "page.hosts needs page.expose" -}}
{{- end -}}

{{- if and (or $kafka.tls.caSecret $kafka.tls.clientSecret) (not $kafka.tls.enabled) -}}
  {{- fail "kafka.tls.caSecret and clientSecret need kafka.tls.enabled" -}}
{{- end -}}
{{- if and (or $sasl.username $sasl.passwordSecret) (not $sasl.mechanism) -}}
  {{- fail "kafka.sasl.username and passwordSecret need kafka.sasl.mechanism" -}}
{{- end -}}
{{- if ne $sasl.mechanism "OAUTHBEARER" -}}
  {{- if or $oauth.tokenUrl $oauth.scope $oauth.caSecret $oauth.tokenSecret $oauth.audience $oauth.extensions -}}
    {{- fail "kafka.sasl.oauth needs the mechanism OAUTHBEARER" -}}
  {{- end -}}
{{- else if ne 1 (list $oauth.tokenUrl $oauth.tokenSecret $oauth.audience | compact | len) -}}
  {{- fail "OAUTHBEARER needs just one of kafka.sasl.oauth.tokenUrl, tokenSecret and audience" -}}
{{- end -}}
{{- if or $oauth.tokenSecret $oauth.audience -}}
  {{- if or $sasl.username $sasl.passwordSecret $oauth.scope $oauth.caSecret -}}
    {{- fail "kafka.sasl.oauth.tokenSecret and audience do not go with a username, passwordSecret, scope or caSecret" -}}
  {{- end -}}
{{- else if and $sasl.mechanism (not (and $sasl.username $sasl.passwordSecret)) -}}
  {{- fail (print $sasl.mechanism " needs kafka.sasl.username and passwordSecret") -}}
{{- end -}}
