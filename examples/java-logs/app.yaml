# tailrace run examples/java-logs/app.yaml      follows the files; add --once to read them and exit
full_name: /shop/app
time_field: time
inputs:
  - file: logs/*.log
    multiline: {start: '^\d{4}-\d\d-\d\d ', timeout: 2s}
    source_field: file
stream:
  script_file: parse.js
