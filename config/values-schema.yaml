# The source of chart/values.schema.json. `make manifests` adds the policy's schema.
# It also makes each mapping here refuse keys that it does not list, and require those that are not `optional`.
definitions:
  flag: {type: boolean}
  text: {type: string}
  textByName: {type: object, additionalProperties: {type: string}}
  objects: {type: array, items: {type: object}}
  name: {type: string, pattern: '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$', maxLength: 253}
  optionalName: {type: string, pattern: '^([a-z0-9]([a-z0-9.-]*[a-z0-9])?)?$', maxLength: 253}

optional: [global, resources, podSecurityContext]
properties:
  global: {type: object} # Helm adds it to a subchart's values.
  image:
    properties:
      repository: {type: string, pattern: '^(([A-Za-z0-9.-]+(:[0-9]+)?/)?[a-z0-9][a-z0-9._/-]*)?$'}
      tag: {type: string, pattern: '^(\w[\w.-]*(@sha256:[0-9a-f]{64})?)?$'}
      pullPolicy: {enum: [Always, IfNotPresent, Never]}
      pullSecrets: {type: array, items: {$ref: "#/definitions/name"}}
  replicas: {type: integer, minimum: 0, maximum: 256}
  prefix: {type: string, pattern: '^([a-z0-9]([a-z0-9-]{0,50}[a-z0-9])?)?$'}
  storage:
    properties:
      size: {type: string, pattern: '^([1-9][0-9]{2,5}Mi|[1-9][0-9]{0,3}Gi)$'}
      persistent: {$ref: "#/definitions/flag"}
      className: {$ref: "#/definitions/optionalName"}
  kafka:
    properties:
      brokers: {type: array, items: {type: string, pattern: '^([\w.-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5}$'}}
      replication: {type: integer, minimum: 0, maximum: 32}
      partitions: {type: integer, minimum: 0, maximum: 256}
      tls:
        properties:
          enabled: {$ref: "#/definitions/flag"}
          caSecret: {$ref: "#/definitions/optionalName"}
          clientSecret: {$ref: "#/definitions/optionalName"}
      sasl:
        properties:
          mechanism: {enum: ["", PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER]}
          username: {$ref: "#/definitions/text"}
          passwordSecret: {$ref: "#/definitions/optionalName"}
          passwordKey: {type: string, pattern: '^[\w.-]+$'}
          oauth:
            properties:
              tokenUrl: {type: string, pattern: '^(https?://[^@/\s]+(/\S*)?)?$'}
              scope: {$ref: "#/definitions/text"}
              caSecret: {$ref: "#/definitions/optionalName"}
              tokenSecret: {$ref: "#/definitions/optionalName"}
              audience: {$ref: "#/definitions/text"}
              extensions:
                type: object
                propertyNames: {pattern: '^[A-Za-z]+$'}
                additionalProperties: {type: string, pattern: '^[ -+\--~]+$'} # ASCII, with no comma
  page:
    properties:
      expose: {$ref: "#/definitions/flag"}
      hosts: {type: array, items: {$ref: "#/definitions/name"}}
  crds: {$ref: "#/definitions/flag"}
  rbac:
    properties:
      resourceClaims: {$ref: "#/definitions/flag"}
      tainter: {$ref: "#/definitions/flag"}
      enqueuer: {$ref: "#/definitions/flag"}
      quotaStatus: {$ref: "#/definitions/flag"}
  priorityClassName: {$ref: "#/definitions/optionalName"}
  flowSchema: {$ref: "#/definitions/flag"}
  disruptionBudget: {$ref: "#/definitions/flag"}
  monitoring:
    properties:
      serviceMonitor: {$ref: "#/definitions/flag"}
      alerts: {$ref: "#/definitions/flag"}
      labels: {$ref: "#/definitions/textByName"}
      dashboard: {$ref: "#/definitions/flag"}
      dashboardLabels: {$ref: "#/definitions/textByName"}
  resources: {type: object, propertyNames: {enum: [requests, limits]}}
  podSecurityContext: {type: object}
  nodeSelector: {$ref: "#/definitions/textByName"}
  tolerations: {$ref: "#/definitions/objects"}
  affinity: {type: object, propertyNames: {enum: [nodeAffinity, podAffinity, podAntiAffinity]}}
  podAnnotations: {$ref: "#/definitions/textByName"}
  env:
    type: object
    additionalProperties: {type: string}
  envFrom: {$ref: "#/definitions/objects"}
