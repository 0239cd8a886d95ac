// The share of requests that failed in the last five minutes, each minute.
//
//   tailrace stream error-rate.js access.log --window 5m --slide 1m

function map(jsonIn) {
  const request = parse.accessLog(JSON.parse(jsonIn).message);
  return request && { mapKey: "site", mapValue: request.status >= 500, time: request.time };
}

function update(_site, state, hasFailed) {
  return merge(state ?? { requests: 0, errors: 0 }, { requests: 1, errors: Number(hasFailed) });
}

// With this, each request is folded in once, and not once for each of its five windows.
function merge(a, b) {
  return { requests: a.requests + b.requests, errors: a.errors + b.errors };
}

function checkEmit(_site, { requests, errors }, window) {
  return { until: new Date(window.end), requests, errors, rate: errors / requests };
}
