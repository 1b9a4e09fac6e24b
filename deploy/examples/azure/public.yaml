# A public address that admits two ranges, with an HTTP probe of the pods.
apiVersion: v1
kind: Service
metadata:
  name: public
  annotations:
    service.beta.kubernetes.io/azure-load-balancer-health-probe-protocol: http
    service.beta.kubernetes.io/azure-load-balancer-health-probe-request-path: /healthz
spec:
  type: LoadBalancer
  selector:
    app: web
  loadBalancerSourceRanges:
    - 198.51.100.0/24
    - 203.0.113.0/24
  ports:
    - name: http
      port: 80
      targetPort: 8080
