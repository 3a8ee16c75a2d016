# await SECONDS COMMAND...: repeats the command until it succeeds, or else fails with the ends of the folder's logs.
await() {
  local deadline=$((SECONDS + $1))
  until "${@:2}" &>await.log; do
    if ((SECONDS > deadline)); then
      echo "Gave up after $1 s on: ${*:2}" >&2
      tail -n 15 ./*.log >&2
      return 1
    fi
    sleep 0.3
  done
}
