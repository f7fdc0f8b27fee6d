# shellcheck shell=bash disable=SC2154,SC2034 # it shares its variables with tools/services
# One Redis, with a plain port and a TLS port. It keeps its data through a crash.

redis_port_count=2

redis_install() { command -v redis-server >/dev/null || need_packages redis-server; }

redis_prepare() {
  cat >"$home/redis.conf" <<END
bind 127.0.0.1
port ${ports[0]}
tls-port ${ports[1]}
tls-cert-file "$state/certificate.pem"
tls-key-file "$state/key.pem"
tls-auth-clients no
dir "$home"
save ""
appendonly yes
appendfsync no
END
}

redis_command() { command=(redis-server "$home/redis.conf"); }

redis_is_ready() { grep -q 'Ready to accept connections' "$home/log"; }

redis_exports() {
  echo "REDIS_URL=redis://127.0.0.1:${ports[0]}"
  echo "REDIS_TLS_URL=rediss://127.0.0.1:${ports[1]}"
}
