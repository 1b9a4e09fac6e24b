# A public IP that you made, and that outlives the Service. Put in its name and resource group.
apiVersion: v1
kind: Service
metadata:
  name: own-address
  annotations:
    service.beta.kubernetes.io/azure-pip-name: my-address
    service.beta.kubernetes.io/azure-load-balancer-resource-group: my-addresses
spec:
  type: LoadBalancer
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: 8080
