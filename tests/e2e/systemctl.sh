#!/bin/sh
# Stands in for `systemctl --user`: it starts what the unit says, with only the unit's variables.
unit=$HOME/.config/systemd/user/trimtab.service
[ ! -e "$HOME/../refuse-$2" ] || exit 1
case $2 in
status) [ -e "$unit" ] || exit 4 ;;
start)
  eval "set -- $(sed -n 's/^Environment=//p' "$unit" | tr '\n' ' ') $(sed -n 's/^ExecStart=//p' "$unit")"
  cd "$HOME" || exit 1
  env -i HOME="$HOME" "$@" </dev/null >>"$HOME/../log" 2>&1 &
  echo $! >"$HOME/../pid"
  ;;
stop) [ -e "$HOME/../pid" ] && kill "$(cat "$HOME/../pid")" && rm "$HOME/../pid" ;;
esac
