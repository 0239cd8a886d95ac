// Each line of the log becomes a record. A line that throws is kept as a reject.
function enrich({ message }) {
  const request = parse.accessLog(message);
  if (!request) throw new Error("not an access-log line");
  return request;
}

// Failed logins are counted for each address, in five-minute windows of the log's own time.
function map(jsonIn) {
  const { ip, status, time } = JSON.parse(jsonIn);
  return status === 401 ? { mapKey: ip, time } : null;
}

function checkEmit(ip, failures) {
  return failures >= params.threshold ? { ip, failures } : null;
}
