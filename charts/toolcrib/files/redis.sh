# Starts Redis with users for the operator, for auditors, and for each namespace that is given as an argument.
# $PASSWORDS is a folder with a file for each user, $ACL is a file to write, and $LISTEN holds options.
set -eu

# A user who has no password is left out, so that the others still get their Redis.
user() {
  password=$(cat "$PASSWORDS/$1" 2>/dev/null) || true
  [ -n "$password" ] || { echo "$1 cannot log in: the Secret toolcrib-redis-users has no password for it" >&2; return; }
  echo "user $1 on #$(printf %s "$password" | sha256sum | cut -d ' ' -f 1) $2"
}

# Each user gets the commands that Toolcrib sends as that user. A rule in brackets holds only for the keys in it.
connect='+ping +select +multi +exec +discard'
scripts='+eval +evalsha +script|load +script|exists'
counts='+get +set +del +exists +incrby +decrby +expire +pexpire +pexpireat +pttl +time +info'
counts="$counts +lindex +lrange +lpush +ltrim +hget +hmget +hgetall +hset +hdel +hincrby +hlen +hexists"
counts="$counts +zadd +zrem +zcard +zcount +zscore +zrange +zrangebyscore +zremrangebyscore"
read='+xrange +xrevrange +xinfo|stream +exists'
trim='+xlen +xtrim +memory|usage'
{
  # Nobody can log in as default, but Redis replays the transactions in its own log with that user's rights.
  echo 'user default off ~* +@all'
  echo 'user probe on nopass +ping'
  # The operator and the archiver. They add events but no calls, and keep registers and checkpoints under their own keys.
  user operator "$connect +info +scan (%R~toolcrib:*:trial:* +hmget) (~toolcrib:*:audit $read $trim) \
    (~toolcrib:*:audit-events ~toolcrib-operator:* $read $trim +xadd +eval +hget +hset +hsetnx +hdel +hincrby +hscan) \
    (~toolcrib-archiver:* +get +set)"
  user auditor "$connect +scan %R~toolcrib:*:audit %R~toolcrib:*:audit-events $read (%R~toolcrib:*:trial:* +hmget)"
  for namespace; do
    own="toolcrib:$namespace"
    # Agents add calls, but cannot read, change or delete them, and cannot touch events. Their counts may have any
    # key but the two streams'.
    # Whoever may XADD may also trim, with its MAXLEN, so it would gain nothing to withhold XTRIM.
    user "ns-$namespace" "$connect $counts ~$own:[^a]* ~$own:*:* ~$own:audit-size &$own:gateways +publish +subscribe \
      (~$own:audit +xadd $trim) (~$own:* $scripts)"
    user "auditor-$namespace" "$connect %R~$own:audit %R~$own:audit-events $read"
  done
} >"$ACL"

exec redis-server --aclfile "$ACL" --appendonly yes --save '' --maxmemory "$MAXMEMORY" $LISTEN
