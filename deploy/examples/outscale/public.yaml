# A public load balancer that admits two ranges and shows its IP as well as its DNS name.
apiVersion: v1
kind: Service
metadata:
  name: public
  annotations:
    service.beta.kubernetes.io/osc-load-balancer-ingress-address: both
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
