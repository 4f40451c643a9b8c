# Bash completion for ulna. It asks the program for its commands, options and backends.
_ulna() {
  local program=$1 word=$2 previous=$3 choices=
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then
    choices="$("$program" --help | sed -n 's/^  ulna \([a-z]*\).*/\1/p') --help --version"
  elif [[ $previous == --backends || $previous == --against ]]; then
    local earlier=${word%"${word##*,}"}
    mapfile -t COMPREPLY < <(compgen -P "$earlier" \
      -W "$("$program" backends 2>/dev/null | cut -d' ' -f1)" -- "${word##*,}")
    return
  elif [[ $word == -* ]]; then
    choices=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null | sed -n 's/^  \(--[^ ]*\).*/\1/p')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
# With nothing to offer, it completes the names of files.
complete -o default -F _ulna ulna
