page=${TAILRACE_CURSOR:-0}
while [ -f "pages/$page" ] || [ ! -f pages/no-more ]; do
  if [ -f "pages/$page" ]; then
    cat "pages/$page" || exit
    echo $((++page)) > "$TAILRACE_CURSOR_FILE"
  fi
  sleep 0.05
done
