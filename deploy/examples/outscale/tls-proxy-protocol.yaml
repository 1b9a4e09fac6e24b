# TLS ends on the load balancer for port 443, and the pods get the client's address by the proxy protocol.
# Put in the ORN of a server certificate of yours. The pods must expect the PROXY header on both ports.
apiVersion: v1
kind: Service
metadata:
  name: tls-proxy-protocol
  annotations:
    service.beta.kubernetes.io/osc-load-balancer-ssl-cert: orn:ows:idauth::012345678910:server-certificate/web
    service.beta.kubernetes.io/osc-load-balancer-ssl-ports: "443"
    service.beta.kubernetes.io/osc-load-balancer-proxy-protocol: "*"
spec:
  type: LoadBalancer
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: 8080
    - name: https
      port: 443
      targetPort: 8080
