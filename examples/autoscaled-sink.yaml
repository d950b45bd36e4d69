# Scales the sink of examples/kafkasource.yaml by that source's backlog, to zero and back. It needs KEDA.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: payment-display
spec:
  scaleTargetRef: {name: payment-display}
  minReplicaCount: 0
  maxReplicaCount: 10
  pollingInterval: 5
  cooldownPeriod: 300
  triggers:
    - type: metrics-api
      metadata:
        # The controller's metrics Service, then the source's namespace, kind and name.
        url: http://consumergroup-controller-metrics.weir-system.svc:9090/scale/default/KafkaSource/payments
        # One replica for each 500 records. While the sink is down or at zero, the value is 1.
        valueLocation: scalableEvents
        targetValue: "500"
        # Only the controller's leader answers.
        aggregateFromKubeServiceEndpoints: "true"
        aggregationType: max
