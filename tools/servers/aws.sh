# shellcheck shell=bash disable=SC2154,SC2034 # it shares its variables with tools/services
# moto, for SQS, SNS, STS, EventBridge and S3 with its events. It checks no signature, and a crash
# loses its data.

aws_port_count=1
aws_python=$root/build/moto
aws_packages=("moto[s3,sqs,sns,sts,events]==5.1.22" flask flask-cors)
aws_key_id=luastream

aws_install() {
  [[ $(cat "$aws_python/installed" 2>/dev/null) != "${aws_packages[*]}" ]] || return 0
  python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
  echo "Installing moto from PyPI" >&2
  python3 -m venv --clear "$aws_python"
  "$aws_python/bin/pip" install --quiet --disable-pip-version-check "${aws_packages[@]}" </dev/null >&2
  echo "${aws_packages[*]}" >"$aws_python/installed"
}

aws_prepare() { :; }

aws_command() {
  local identity
  mapfile -t identity < <(aws_identity)
  command=(env "${identity[@]}" "$aws_python/bin/python" -m moto.server -H 127.0.0.1 -p "${ports[0]}")
}

aws_is_ready() { grep -q 'Running on' "$home/log"; }

# Keys that only these servers know, and no search for others.
aws_identity() {
  echo "AWS_ACCESS_KEY_ID=$aws_key_id"
  echo "AWS_SECRET_ACCESS_KEY=$password"
  echo "AWS_REGION=us-east-1"
  echo "AWS_DEFAULT_REGION=us-east-1"
  echo "AWS_EC2_METADATA_DISABLED=true"
}

aws_exports() {
  echo "AWS_ENDPOINT_URL=http://127.0.0.1:${ports[0]}"
  aws_identity
}
