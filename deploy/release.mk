# What is shipped: executables, images and manifests.
IMAGE_REGISTRY ?= localhost
IMAGE_TAG ?= $(shell sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)
CONTAINER_TOOL ?= $(firstword $(shell command -v docker podman buildah))

needs.manifests := helm

.PHONY: image manifests

image: ## Build both images (IMAGE_REGISTRY=, IMAGE_TAG=, CLOUD=osc, PLATFORMS=linux/amd64,linux/arm64, PUSH=1)
	@CONTAINER_TOOL='$(CONTAINER_TOOL)' CLOUD='$(CLOUD)' deploy/images.sh '$(IMAGE_REGISTRY)' '$(IMAGE_TAG)'

manifests: programs ## Render deploy/manifests/ from the chart
	for cloud in azure osc; do \
	  helm template cloud-provider deploy/chart --set cloudProvider=$$cloud > deploy/manifests/$$cloud.yaml || exit; \
	done
