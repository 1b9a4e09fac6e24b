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

flags=(--build-arg "CLOUD=$CLOUD")
[ -z "${BASE_IMAGE:-}" ] || flags+=(--build-arg "BASE_IMAGE=$BASE_IMAGE")
[ -z "${BUILD_IMAGE:-}" ] || flags+=(--build-arg "BUILD_IMAGE=$BUILD_IMAGE")
if [ -n "$platforms" ]; then
  # Older buildah and podman leave BUILDPLATFORM empty, and would run the build stage under emulation.
  native=linux/$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  flags+=(--platform "$platforms" --build-arg "BUILDPLATFORM=$native")
fi

build() {
  local image=$registry/$CLOUD-$2:$tag
  local command=("$tool" build --file "$1" "${flags[@]}")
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

build Dockerfile.agent cloud-node-manager
build Dockerfile.controller cloud-controller-manager
