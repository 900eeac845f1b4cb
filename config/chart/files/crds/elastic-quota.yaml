# For clusters without Koordinator, which brings a definition of its own. Like that one, it has no status subresource.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: elasticquotas.scheduling.sigs.k8s.io
  annotations:
    # The API server refuses a group under k8s.io without this.
    api-approved.kubernetes.io: unapproved, as the capacity scheduling plugin first defined it
spec:
  group: scheduling.sigs.k8s.io
  scope: Namespaced
  names: {kind: ElasticQuota, plural: elasticquotas, singular: elasticquota, shortNames: [eq, eqs]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Min, type: string, jsonPath: .spec.min}
        - {name: Max, type: string, jsonPath: .spec.max}
        - {name: Used, type: string, jsonPath: .status.used}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A team's guarantee and limit.
          type: object
          properties:
            spec:
              type: object
              properties:
                min:
                  description: The guarantee. Others may borrow what the team does not use of it.
                  type: object
                  additionalProperties: &quantity
                    x-kubernetes-int-or-string: true
                    minimum: 0
                    pattern: '^\+?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$'
                max:
                  description: The limit. A resource that it does not name has none.
                  type: object
                  additionalProperties: *quantity
            status:
              type: object
              properties:
                used:
                  description: What the pods of the team, and of the teams below it, have now.
                  type: object
                  additionalProperties: *quantity
