{{- /* Values that do not go together. The schema checks each one alone. */ -}}
{{- $kafka := .Values.kafka -}}
{{- $sasl := $kafka.sasl -}}
{{- $oauth := $sasl.oauth -}}

{{- if not .Values.image.repository -}}
  {{- fail "set image.repository. No image is published, so build the Dockerfile and push it to a registry of yours." -}}
{{- end -}}
{{- if gt (len (include "topostream.name" .)) 52 -}}
  {{- fail "the release's name is too long; with -topostream, it may have 52 characters" -}}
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
  {{- if or $oauth.tokenUrl $oauth.scope $oauth.tokenSecret -}}
    {{- fail "kafka.sasl.oauth needs the mechanism OAUTHBEARER" -}}
  {{- end -}}
{{- else if eq (empty $oauth.tokenUrl) (empty $oauth.tokenSecret) -}}
  {{- fail "OAUTHBEARER needs one of kafka.sasl.oauth.tokenUrl and tokenSecret" -}}
{{- end -}}
{{- if $oauth.tokenSecret -}}
  {{- if or $sasl.username $sasl.passwordSecret $oauth.scope -}}
    {{- fail "kafka.sasl.oauth.tokenSecret does not go with a username, passwordSecret or scope" -}}
  {{- end -}}
{{- else if and $sasl.mechanism (not (and $sasl.username $sasl.passwordSecret)) -}}
  {{- fail (print $sasl.mechanism " needs kafka.sasl.username and passwordSecret") -}}
{{- end -}}
