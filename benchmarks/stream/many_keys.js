function map(jsonIn) {
  const { ts, bytes } = JSON.parse(jsonIn);
  return { mapKey: `session-${Math.floor(ts / 3) % params.keys}`, mapValue: bytes };
}

function update(_session, state, bytes) {
  return { requests: (state?.requests ?? 0) + 1, bytes: (state?.bytes ?? 0) + bytes };
}
