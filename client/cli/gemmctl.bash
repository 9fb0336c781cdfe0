# Bash completion for gemmctl, which works out the candidates from its own tables.
# shellcheck shell=bash

_gemmctl() {
    local line=${COMP_LINE:0:COMP_POINT} words candidate

    # COMP_WORDS is also split at : = and @, which URLs, flags and names contain.
    read -ra words <<<"$line"
    [[ $line == *[[:space:]] ]] && words+=("")
    local settled=${words[-1]%"$2"}

    COMPREPLY=()
    while IFS= read -r candidate; do
        printf -v candidate %q "${candidate#"$settled"}"
        COMPREPLY+=("$candidate")
    done < <("${1/#\~\//$HOME/}" --complete "${words[@]:1}" 2>/dev/null)

    if [[ ${words[*]:1:${#words[@]}-2} =~ (^| )run( --)?$ && $2 != -* ]]; then
        mapfile -t COMPREPLY < <(compgen -c -- "$2")
    fi
}

complete -o default -F _gemmctl gemmctl
