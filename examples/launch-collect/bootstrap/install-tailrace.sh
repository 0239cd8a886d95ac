#!/bin/bash
# Installs the wheel in the S3 folder $1, and the collection file $2. The default Python of EMR 7 is too old.
set -euo pipefail

files=$(mktemp -d)
aws s3 cp --recursive "$1" "$files"
aws s3 cp "$2" "$files/web.yaml"
wheels=("$files"/*.whl)
sudo python3.11 -m venv /opt/tailrace
sudo /opt/tailrace/bin/pip install --quiet "${wheels[0]}[aws]"
sudo install --mode 644 "$files/web.yaml" /opt/tailrace/web.yaml
sudo ln -s /opt/tailrace/bin/tailrace /usr/bin/tailrace
