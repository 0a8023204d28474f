# Starts Redis with a user for the operator, and one for each namespace that is given as an argument.
# $PASSWORDS is a folder with a file for each user, $ACL is a file to write, and $LISTEN holds options.
set -eu

# A user who has no password is left out, so that the others still get their Redis.
user() {
  password=$(cat "$PASSWORDS/$1" 2>/dev/null) || true
  [ -n "$password" ] || { echo "$1 cannot log in: the Secret toolcrib-redis-users has no password for it" >&2; return; }
  echo "user $1 on #$(printf %s "$password" | sha256sum | cut -d ' ' -f 1) $2"
}

# @scripting and @keyspace are not given whole, since some of their commands act on everyone's keys or scripts.
commands='+@string +@list +@hash +@sortedset +@stream -@dangerous +memory|usage'
commands="$commands +del +unlink +exists +type +expire +pexpire +expireat +pexpireat +persist +ttl +pttl"
commands="$commands +eval +evalsha +eval_ro +evalsha_ro +script|load +script|exists"
commands="$commands +ping +select +info +time +multi +exec +discard +watch +unwatch +publish +subscribe"
{
  # Nobody can log in as default, but Redis replays the transactions in its own log with that user's rights.
  echo 'user default off ~* +@all'
  echo 'user probe on nopass +ping'
  # The operator can measure and trim audit streams, but not read or add to them.
  user operator '%R~toolcrib:*:trial:* +ping +select +hmget +info +scan (~toolcrib:*:audit +xlen +xtrim +memory|usage)'
  for namespace; do user "ns-$namespace" "~toolcrib:$namespace:* &toolcrib:$namespace:gateways $commands"; done
} >"$ACL"

exec redis-server --aclfile "$ACL" --appendonly yes --save '' --maxmemory "$MAXMEMORY" $LISTEN
