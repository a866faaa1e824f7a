# shellcheck shell=bash
# Completion of tshell's command line, for bash. What is not a word of its own is a file.
_tshell() {
  local current=${COMP_WORDS[COMP_CWORD]} words="" common="--threads --device --log --help"
  case ${COMP_WORDS[COMP_CWORD - 1]} in
    --device) words="cpu cuda" ;;
    --log) words="debug info warning error critical" ;;
    --graph) words="json dot" ;;
    *)
      if [[ $current == -* ]]; then
        case ${COMP_WORDS[1]} in
          run)
            words="-i -o -v --dim --expect --rtol --atol --dump --graph --fail-fast --check-finite"
            words+=" --profile --trace --bench --no-optimize --json --channel-block"
            ;;
          chat)
            words="-p --system --variant --max-new-tokens --temperature --top-k --top-p --min-p"
            words+=" --repetition-penalty --seed --stop"
            ;;
          info | gpu) words="--json" ;;
          diff) words="--rtol --atol --json" ;;
          simplify) words="-o" ;;
          quantize) words="-o -i -q --to --max-error --method --block-size --keep" ;;
          notebook) words="-p -o -q --check --no-run" ;;
          kernel) words="--install --prefix" ;;
          *) words="-e -i -q --no-rc --version" ;;
        esac
        words+=" $common"
      elif ((COMP_CWORD == 1)); then
        compopt -o filenames 2>/dev/null
        mapfile -t COMPREPLY < <(compgen -f -W "tour info run chat diff simplify quantize notebook kernel gpu" -- "$current")
        return
      fi
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _tshell tshell
