// Aleph2's first topology as a script: count by network, and emit each record once its network is over the threshold.

import { asObject } from "./java.js";
import { parseExact } from "./json.js";

const IPV4 = /^(\d{1,3}\.\d{1,3}\.\d{1,3})\.(\d{1,3})$/;

function splitAddress() {
  const record = parseExact(globalThis._ip);
  const [ipNo, network, subnet] = IPV4.exec(String(record.ip ?? record.ipNo ?? record.message).trim()) ?? [];
  return { ipNo, network, subnet };
}

export function firstTopology({ check = () => true, splitIP = splitAddress }, { threshold = 10 }, emit) {
  return {
    map(jsonIn) {
      globalThis._ip = jsonIn;
      if (check() === false) return null;
      const { ipNo = null, network } = asObject(splitIP()) ?? {};
      return network === undefined || network === null ? null : { mapKey: network, mapValue: ipNo };
    },
    update(_network, count, ipNo) {
      const ipCount = (count ?? 0) + 1;
      if (ipCount > threshold) emit({ ipNo, ipCount });
      return ipCount;
    },
  };
}
