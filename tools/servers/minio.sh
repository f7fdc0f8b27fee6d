# shellcheck shell=bash disable=SC2154,SC2034 # it shares its variables with tools/services
# MinIO: an S3 that checks signatures, and keeps its data through a crash. It takes the keys of aws.sh.

minio_port_count=1
minio_prefix=$root/build/minio

minio_install() {
  PATH=$PATH:$minio_prefix/bin
  ! command -v minio >/dev/null || return 0
  command -v micromamba >/dev/null || {
    echo "Put minio on PATH, or install micromamba." >&2
    exit 1
  }
  echo "Installing MinIO from conda-forge" >&2
  micromamba create --yes --quiet --prefix "$minio_prefix" --channel conda-forge \
    minio-server=2025.01.20.14.49.07 </dev/null >&2
}

minio_prepare() { mkdir "$home/data" "$home/certificates"; }

minio_command() {
  command=(env MINIO_UPDATE=off MINIO_BROWSER=off "MINIO_ROOT_USER=$aws_key_id"
    "MINIO_ROOT_PASSWORD=$password" minio server --address "127.0.0.1:${ports[0]}"
    --certs-dir "$home/certificates" "$home/data")
}

minio_is_ready() { grep -q '^API: ' "$home/log"; }

minio_exports() {
  echo "MINIO_URL=http://127.0.0.1:${ports[0]}"
  aws_identity
}
