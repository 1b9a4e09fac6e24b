#!/bin/sh
# Links the tools that a task needs into .tools/bin. One that suits is taken from KUBEBUILDER_ASSETS or PATH;
# the rest come from conda-forge, pinned, or from apt.
# Usage: tools.sh [node] [cluster] [helm] [alerts] [rollout] [tofu] [picture] [workflows]
set -eu

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
installer=$(command -v micromamba || command -v mamba || command -v conda || true)
missing=

# suits FILE PATTERN: whether the program runs and its version matches.
suits() {
  case ${1##*/} in
    helm | openssl) "$1" version ;;
    kubectl) "$1" version --client ;;
    *) "$1" --version ;;
  esac 2>/dev/null | grep -Eq "$2"
}

# link FOLDER PATTERN PROGRAM SEARCH_PATH: links the first program that suits into the folder.
link() (
  suits "$1/$3" "$2" && exit
  IFS=:
  for dir in $4; do
    if [ -x "$dir/$3" ] && suits "$dir/$3" "$2"; then
      mkdir -p "$1"
      ln -sf "$(cd "$dir" && pwd -P)/$3" "$1/$3"
      exit
    fi
  done
  exit 1
)

# need TITLE PACKAGE FOLDER PATTERN PROGRAM...
need() {
  title=$1 package=$2 folder=$tools/$3 pattern=$4
  prefix=$tools/packages/$(echo "$package" | tr '=' '-')
  shift 4
  for program; do
    link "$folder" "$pattern" "$program" "${KUBEBUILDER_ASSETS:-$prefix/bin}:$prefix/bin:$PATH" && continue
    if [ -z "$installer" ]; then
      missing="$missing${missing:+, }$title"
      return
    fi
    echo "Installing $title into .tools"
    rm -rf "$prefix"
    if ! output=$("$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package" 2>&1) ||
      ! link "$folder" "$pattern" "$program" "$prefix/bin"; then
      printf '%s\n%s\n' "$output" "Could not install $package from conda-forge. Put $title on PATH instead." >&2
      exit 1
    fi
  done
}

# conda-forge's prometheus has no promtool. Debian's package is unpacked and not installed, so this needs no root.
need_promtool() (
  prefix=$tools/packages/promtool pattern='version (2\.[4-9][0-9]|[3-9])\.'
  link "$tools/bin" "$pattern" promtool "$prefix/usr/bin:$PATH" && exit
  echo "Installing promtool into .tools"
  rm -rf "$prefix"
  mkdir -p "$prefix/apt/partial"
  cd "$prefix/apt"
  apt() { apt-get -qq -o Dir::State::Lists="$PWD" -o Dir::Cache="$PWD" "$@"; }
  # Later releases of Debian and Ubuntu give promtool a package of its own.
  output=$({
    apt update
    { apt download promtool || apt download prometheus; } && dpkg-deb --extract ./*.deb "$prefix"
  } 2>&1) || true
  rm -rf "$prefix/apt"
  cd "$prefix"
  link "$tools/bin" "$pattern" promtool "$prefix/usr/bin" && exit
  printf '%s\n%s\n' "$output" "Could not get promtool from apt. Put promtool 2.40 or later on PATH instead." >&2
  exit 1
)

for task; do
  case $task in
    node)
      need "Node 24" nodejs=24.16.0 bin '^v(2[4-9]|[3-9][0-9])\.' node
      PATH=$tools/bin:$PATH
      need "npm" nodejs=24.16.0 bin '^[1-9][0-9]\.' npm
      ;;
    cluster)
      need "OpenSSL 3" openssl=3.6.5 bin '^OpenSSL [3-9]' openssl
      need "etcd" etcd=3.4.16 bin 'Version: 3\.(4\.(1[0-9]|[2-9][0-9])|[5-9])' etcd
      need "kube-apiserver" kubernetes-server=1.34.3 bin ' v1\.(3[3-9]|[4-9][0-9])\.' kube-apiserver
      need "kubectl" kubernetes-client=1.34.3 bin ' v1\.[3-9][0-9]\.' kubectl
      ;;
    helm)
      need "Helm 4" kubernetes-helm=4.2.0 bin '"v4\.' helm
      ;;
    alerts)
      need_promtool
      ;;
    rollout)
      for version in 1.34.3 1.33.4; do
        minor=${version%.*}
        need "the Kubernetes $minor control plane" "kubernetes-server=$version" "kubernetes-$minor/bin" " v$minor\\." \
          kube-apiserver kube-controller-manager kube-scheduler
      done
      ;;
    tofu)
      need "OpenTofu" opentofu=1.11.5 bin '^OpenTofu v1\.([6-9]|[1-9][0-9])\.' tofu
      ;;
    picture)
      need "freeze" freeze=0.2.2 bin '^freeze version' freeze
      ;;
    workflows)
      need "actionlint" actionlint=1.7.12 bin '^v?1\.([7-9]|[1-9][0-9])\.' actionlint
      ;;
    *)
      echo "Unknown task $task: choose from node, cluster, helm, alerts, rollout, tofu, picture and workflows." >&2
      exit 2
      ;;
  esac
done

if [ -n "$missing" ]; then
  echo "Install micromamba, mamba or conda, or put these on PATH: $missing." >&2
  exit 1
fi
