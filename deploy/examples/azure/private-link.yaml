# An internal Service that another subscription can reach by Private Link. Put in that subscription's ID.
apiVersion: v1
kind: Service
metadata:
  name: private-link
  annotations:
    service.beta.kubernetes.io/azure-load-balancer-internal: "true"
    service.beta.kubernetes.io/azure-pls-create: "true"
    service.beta.kubernetes.io/azure-pls-visibility: 00000000-0000-0000-0000-000000000000
spec:
  type: LoadBalancer
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: 8080
