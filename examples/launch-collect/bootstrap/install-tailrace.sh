#!/bin/bash
# Installs the wheel in the S3 folder $1. The default Python of EMR 7 is too old, so it goes on 3.11.
set -euo pipefail

wheels=$(mktemp -d)
aws s3 sync "$1" "$wheels"
sudo python3.11 -m venv /opt/tailrace
sudo /opt/tailrace/bin/pip install --quiet "$wheels"/*.whl
sudo ln -s /opt/tailrace/bin/tailrace /usr/bin/tailrace
