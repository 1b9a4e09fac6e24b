name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  release:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
      # To sign as this workflow, with no key to keep.
      id-token: write
    env:
      TAG: ${{ github.ref_name }}
      SOURCE_URL: ${{ github.server_url }}/${{ github.repository }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - uses: docker/setup-buildx-action@v3
      - uses: sigstore/cosign-installer@v3
      - name: Name the registry
        run: echo "IMAGE_REGISTRY=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"

      - name: Build, and test what was built
        run: make release && make test-release test-binaries

      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Publish and sign the images
        run: |
          make image PUSH=1 CLOUD=azure PLATFORMS=linux/amd64,linux/arm64,windows/amd64
          make image PUSH=1 CLOUD=osc PLATFORMS=linux/amd64,linux/arm64
          for image in "$IMAGE_REGISTRY"/{azure,osc}-cloud-{node,controller}-manager; do
            digest=$(docker buildx imagetools inspect "$image:$TAG" --format '{{ json .Manifest }}' | jq -r .digest)
            cosign sign --yes "$image@$digest"
          done
      - name: Publish and sign the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cd dist/release
          cosign sign-blob --yes --bundle SHA256SUMS.sigstore.json SHA256SUMS
          find . -maxdepth 1 -type f -exec gh release create "$TAG" --verify-tag --generate-notes {} +
