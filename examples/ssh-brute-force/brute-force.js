// Alerts on an address that fails to log in too often within a window.

const FAILURE = /^(?:message repeated (\d+) times: \[ )?Failed password for (?:invalid user )?(.*) from (\S+) port \d+/;

function map(jsonIn) {
  const line = parse.syslog(JSON.parse(jsonIn).message);
  const failure = line?.program?.startsWith("sshd") && FAILURE.exec(line.message);
  if (!failure) return null;
  const [, repeats = 1, user, address] = failure;
  return { mapKey: address, mapValue: { user, count: Number(repeats) }, time: line.time };
}

function update(_address, state, { user, count }) {
  state ??= { failures: 0, users: new Set() };
  state.failures += count;
  state.users.add(user);
  return state;
}

function checkEmit(_address, { failures, users }) {
  return failures >= params.threshold ? { failures, users: [...users].sort().slice(0, 10) } : null;
}
