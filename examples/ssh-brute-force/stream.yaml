# tailrace stream stream.yaml auth.log
# tail -F /var/log/auth.log | tailrace stream stream.yaml --state state
script_file: brute-force.js
params: {threshold: 5}
window: {size: 5m}
alerts: {cooldown: 1h, early: true}   # failures only add up, so there is no need to wait for the window's end
