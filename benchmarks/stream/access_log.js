const LINE = /^(\S+) \S+ (\S+) \[([^\]]+)\] "(\S+) (\S+) [^"]*" (\d{3}) (\d+) "([^"]*)" "([^"]*)"$/;

function enrich(record) {
  const [, ip, user, time, method, path, status, bytes, referrer, ua] = LINE.exec(record.message);
  return { ip, user, time, method, path, status: Number(status), bytes: Number(bytes), referrer, ua };
}
