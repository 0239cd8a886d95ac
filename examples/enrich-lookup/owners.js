// Parses an access log and adds the owner of each visitor's network.
//
//   tailrace stream owners.js access.log --table owners=owners.csv:network

function enrich(record) {
  const request = parse.accessLog(record.message);
  if (!request) throw new Error("not a line of an access log");
  const network = request.ip.slice(0, request.ip.lastIndexOf("."));
  request.owner = tables.owners.get(network)?.owner ?? null;
  return request;
}
