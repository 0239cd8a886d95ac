function map(jsonIn) {
  const { ip, ts } = JSON.parse(jsonIn);
  return { mapKey: ip.slice(0, ip.indexOf(".")), time: ts };
}
