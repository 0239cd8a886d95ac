function enrich(order) {
  if (order.cents < 0) throw new Error("a refund");
  order.checked = true;
}

function map(json) {
  const order = JSON.parse(json);
  return { mapKey: order.user, mapValue: order.id, time: order.ts };
}

function update(_user, before, id) {
  const nth = (before ?? 0) + 1;
  emit({ id, nth });
  return nth;
}

function checkEmit(user, orders, window) {
  return { user, orders, start: window.start / 1000 };
}
