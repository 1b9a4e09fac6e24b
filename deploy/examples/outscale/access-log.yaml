# Access logs, written every five minutes to an OOS bucket that must already exist.
apiVersion: v1
kind: Service
metadata:
  name: access-log
  annotations:
    service.beta.kubernetes.io/osc-load-balancer-backend-protocol: http
    service.beta.kubernetes.io/osc-load-balancer-access-log-enabled: "true"
    service.beta.kubernetes.io/osc-load-balancer-access-log-emit-interval: "5"
    service.beta.kubernetes.io/osc-load-balancer-access-log-oos-bucket-name: my-access-logs
    service.beta.kubernetes.io/osc-load-balancer-access-log-oos-bucket-prefix: web
spec:
  type: LoadBalancer
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: 8080
