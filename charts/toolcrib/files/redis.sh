# Starts Redis with a user for the operator, and one for each namespace that is given as an argument.
# $PASSWORDS is a folder with a file for each user, $ACL is a file to write, and $LISTEN holds options.
set -eu

user() {
  password=$(cat "$PASSWORDS/$1")
  [ -n "$password" ] || { echo "the password of $1 is empty" >&2; exit 1; }
  echo "user $1 on #$(printf %s "$password" | sha256sum | cut -d ' ' -f 1) $2"
}

commands='+ping +evalsha +script|load +multi +exec +time +get +set +expire +pexpire +lindex +lpush +ltrim'
commands="$commands +hincrby +hmget +xadd +xtrim +xrange +xrevrange"
{
  # Nobody can log in as default, but Redis replays the transactions in its own log with that user's rights.
  echo 'user default off ~* +@all'
  echo 'user probe on nopass +ping'
  user operator '%R~toolcrib:*:trial:* +ping +hmget'
  for namespace; do user "ns-$namespace" "~toolcrib:$namespace:* $commands"; done
} >"$ACL"

exec redis-server --aclfile "$ACL" --appendonly yes --save '' --maxmemory "$MAXMEMORY" $LISTEN
