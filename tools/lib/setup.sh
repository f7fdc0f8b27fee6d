# shellcheck shell=bash
# What the tools share: installing packages and building. All of it talks on stderr only.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

build_packages=(build-essential cmake pkg-config luajit libluajit-5.1-dev libuv1-dev libisal-dev
  libzstd-dev libarchive-dev libssl-dev librdkafka-dev libhiredis-dev libcurl4-openssl-dev
  libexpat1-dev libsqlite3-dev libmicrohttpd-dev libedit-dev lua-cjson)

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# Installs the Debian packages that are missing. Elsewhere it remembers them, for `explain_missing`.
need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    unchecked_packages+=("$@")
    return
  fi
  local installed package missing=()
  installed=$(dpkg-query --show --showformat='${Package} ${db:Status-Status}\n' "$@" 2>/dev/null || true)
  for package in "$@"; do
    grep -qxF "$package installed" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}" >&2
  {
    as_root apt-get -qq update &&
      as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq install --yes --no-install-recommends "${missing[@]}"
  } </dev/null >&2 || {
    echo "Could not install them. As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  }
}

# need_program NAME PACKAGE: puts one program of a package on PATH. Installing the whole package
# would start its server.
need_program() {
  local folder=$root/build/programs
  PATH=$PATH:$folder/usr/bin
  ! command -v "$1" >/dev/null || return 0
  command -v dpkg-query >/dev/null || return 0
  mkdir -p "$folder"
  (
    cd "$folder" || exit
    download=(apt-get -qq -o APT::Sandbox::User=root download "$2")
    "${download[@]}" || { as_root apt-get -qq update && "${download[@]}"; }
    dpkg-deb --fsys-tarfile "$2"_*.deb | tar -x "./usr/bin/$1"
    rm "$2"_*.deb
  ) </dev/null >&2
}

explain_missing() {
  [[ -v unchecked_packages ]] || return 0
  echo "This needs your system's equivalents of these Debian packages:" >&2
  printf '  %s\n' "${unchecked_packages[@]}" >&2
}

# Keeps what follows away from the user's AWS account, and from any address beyond loopback.
forget_aws() {
  unset "${!AWS_@}"
  export AWS_EC2_METADATA_DISABLED=true AWS_ENDPOINT_URL=http://127.0.0.1:1 \
    AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
}

# build DIRECTORY [CMAKE_OPTION...]: brings a build up to date, and shows its log only if it fails.
build() {
  local directory=$1
  shift
  need_packages "${build_packages[@]}"
  mkdir -p "$directory"
  [[ -x $directory/luastream ]] || echo "Building ${directory#"$root/"}/luastream" >&2
  (
    flock 9 # two tools in one shell pipeline must not build at once
    [[ -f $directory/configured ]] || { cmake -S "$root" -B "$directory" "$@" && touch "$directory/configured"; } || exit
    cmake --build "$directory" --parallel "$(nproc)"
  ) </dev/null 9>"$directory/lock" >"$directory/build.log" 2>&1 || {
    cat "$directory/build.log" >&2
    explain_missing
    exit 1
  }
}
