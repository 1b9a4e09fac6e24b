apiVersion: v2
name: cloud-provider-ts
description: A Kubernetes cloud provider for Azure and OUTSCALE
type: application
version: 0.1.0
appVersion: v0.1.0
# ValidatingAdmissionPolicy, and the node's name in service account tokens.
kubeVersion: ">=1.30.0-0"
