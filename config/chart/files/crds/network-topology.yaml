# For clusters without Koordinator, which brings a fuller definition of its own.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusternetworktopologies.scheduling.koordinator.sh
spec:
  group: scheduling.koordinator.sh
  scope: Cluster
  names: {kind: ClusterNetworkTopology, plural: clusternetworktopologies, singular: clusternetworktopology}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                networkTopologySpec:
                  type: array
                  items:
                    type: object
                    properties:
                      topologyLayer: {type: string}
                      parentTopologyLayer: {type: string}
                      labelKey: {type: array, items: {type: string}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
