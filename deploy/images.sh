#!/usr/bin/env bash
# Builds both images, and with PUSH=1 pushes them. "make image" runs it; docs/install.md has the settings.
set -euo pipefail
cd "$(dirname "$0")/.."

registry=${1%/} tag=$2 push=${PUSH:-0} platforms=${PLATFORMS:-}
tool=${CONTAINER_TOOL:?is not set: install docker, podman or buildah.}
case $CLOUD in
  azure | osc) ;;
  *) echo "CLOUD is \"$CLOUD\": choose azure or osc." >&2 && exit 2 ;;
esac

if [[ $platforms == *windows* && $tool != *docker ]]; then
  echo "Only docker's BuildKit makes layers that Windows can unpack. Use it, or take windows out of PLATFORMS." >&2
  exit 2
fi

# shellcheck source=deploy/base-images.env
. deploy/base-images.env
native=linux/$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
revision=$(git rev-parse HEAD 2> /dev/null || true)

# build PART NAME BASE PLATFORMS DESCRIPTION
build() {
  local image=$registry/$CLOUD-$2:$tag platforms=$4 word
  local command=("$tool" build --file "Dockerfile.$1" --platform "$platforms")
  # Older buildah and podman leave BUILDPLATFORM empty, and would run the build stage under emulation.
  for word in "CLOUD=$CLOUD" "BASE_IMAGE=$3" "BUILD_IMAGE=${BUILD_IMAGE:-${BASE_IMAGE:-$NODE_IMAGE}}" "BUILDPLATFORM=$native"; do
    command+=(--build-arg "$word")
  done
  [[ $platforms != *windows* ]] || command+=(--build-arg "WINDOWS_IMAGE=${WINDOWS_BASE_IMAGE:-$HOST_PROCESS_IMAGE}")
  for word in "title=$CLOUD-$2" "description=$5" "version=$tag" "revision=$revision" "source=${SOURCE_URL:-}"; do
    [[ $word == *= ]] || command+=(--label "org.opencontainers.image.$word")
  done
  if [[ $platforms != *,* ]]; then
    "${command[@]}" --tag "$image" .
    [ "$push" = 0 ] || "$tool" push "$image"
  elif [[ $tool == *docker ]]; then
    [ "$push" = 0 ] || command+=(--push)
    "${command[@]}" --tag "$image" .
  else
    # A list that exists would be added to.
    "$tool" manifest rm "$image" &> /dev/null || "$tool" rmi "$image" &> /dev/null || true
    "${command[@]}" --manifest "$image" .
    [ "$push" = 0 ] || "$tool" manifest push --all "$image" "docker://$image"
  fi
  echo "Built $image"
}

build agent cloud-node-manager "${AGENT_BASE_IMAGE:-${BASE_IMAGE:-$GLIBC_IMAGE}}" "${platforms:-$native}" \
  "Initialises the Kubernetes Node of the machine that it runs on"
linux=$(tr , '\n' <<< "${platforms:-$native}" | sed '/^windows/d' | paste -sd , -)
[ -z "$linux" ] || build controller cloud-controller-manager "${CONTROLLER_BASE_IMAGE:-${BASE_IMAGE:-$GLIBC_IMAGE}}" "$linux" \
  "Reconciles a Kubernetes cluster's load balancers and routes"
