// `parse.accessLog` and `parse.errorLog`: the stock formats of Apache and nginx.

import { parseTime } from "../parse_time.js";
import { unescaped } from "./escapes.js";

const TEXT = String.raw`[^"\\]*(?:\\.[^"\\]*)*`;
const IP = String.raw`(?:\d{1,3}(?:\.\d{1,3}){3}|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*(?:%\w+)?)`;
const IP_LIST = `${IP}(?:, ?(?:${IP}|unknown))*`;
const CLIENT = String.raw`(?<ip>${IP}|[\w.-]+|unix:)(?::\d+)?`;

// The agent's closing quote is optional, because a long line is often cut off inside it.
const ACCESS_LOG = new RegExp(
  String.raw`^([^"]*(?:\\"[^"]*|"")*?) \[([^\][]+)\] "(${TEXT})" (\d{3}) (\d+|-)` +
    String.raw`(?: "(${TEXT})" "(${TEXT})(?:" "(${IP_LIST})")?)?(?=["\s]|$)`,
);
/** What may stand before the time. A user's name may have spaces, so only the first form takes any identity. */
const PREFIXES = [
  String.raw`${CLIENT} \S+ (?<user>\S+)`,
  String.raw`(?=(?<forwardedFor>${IP}, ?\S.*?) - )(?<ip>${IP})(?:, ?(?:${IP}|unknown))+ - (?<user>.+)`,
  String.raw`(?!${IP} )(?<host>[\w.-]+)(?::(?<port>\d+))? (?<ip>${IP}|[a-zA-Z\d][\w.-]*) - (?<user>.+)`,
  `${CLIENT} - (?!- )(?<user>.+)`,
].map((source) => new RegExp(`^${source}$`));
const REQUEST = /^([A-Z][A-Z_-]*) (?:(.+) (HTTP\/[\d.]+)|(\/.*))$/s;
const SSL_REQUEST_LOG = new RegExp(String.raw`^\[([^\][]+)\] (\S+) ((?:TLS|SSL)\S+) (\S+) "(${TEXT})" (\d+|-)$`);

const fieldOf = (text) => (text === undefined || text === "-" || text === '""' ? null : unescaped(text));

export function parseAccessLog(line) {
  const match = ACCESS_LOG.exec(line);
  if (!match) return parseSslRequestLog(line);
  const [, prefix, stamp, request, status, bytes, referrer, agent, lastForwardedFor] = match;
  const client = clientOf(prefix);
  const entry = client && accessEntry(client, stamp, request, Number(status), bytes, referrer, agent);
  if (!entry) return null;
  if (client.host) Object.assign(entry, { host: client.host, port: client.port ? Number(client.port) : null });
  const forwardedFor = client.forwardedFor ?? lastForwardedFor;
  return forwardedFor ? Object.assign(entry, { forwardedFor }) : entry;
}

function clientOf(prefix) {
  for (const pattern of PREFIXES) {
    const match = pattern.exec(prefix);
    if (match) return match.groups;
  }
  return null;
}

/** Apache's ssl_request_log, which has no status. */
function parseSslRequestLog(line) {
  const [, stamp, ip, tlsVersion, cipher, request, bytes] = SSL_REQUEST_LOG.exec(line) ?? [];
  const entry = stamp && accessEntry({ ip }, stamp, request, null, bytes);
  return entry ? Object.assign(entry, { tlsVersion, cipher }) : null;
}

function accessEntry({ ip, user }, stamp, request, status, bytes, referrer, agent) {
  const time = parseTime(stamp, "%d/%b/%Y:%T %z") ?? parseTime(stamp);
  if (!time) return null;
  const [, method = null, path, protocol = null, pathAlone = null] = REQUEST.exec(unescaped(request)) ?? [];
  return {
    ip: fieldOf(ip),
    user: fieldOf(user),
    time,
    method,
    path: path ?? pathAlone,
    protocol,
    status,
    bytes: bytes === "-" ? 0 : Number(bytes),
    referrer: fieldOf(referrer),
    agent: fieldOf(agent),
  };
}

const LEVEL = String.raw`(?<level>emerg|alert|crit|error|warn|notice|info|debug|trace\d)`;
// Apache may put a source location or a system error before the client. Both stay in the message.
const APACHE_ERROR = new RegExp(
  String.raw`^\[(?<stamp>[^\][]+)\] \[(?:(?<module>[\w-]*):)?${LEVEL}\] (?:\[pid (?<pid>\d+)(?::tid \d+)?\] )?` +
    String.raw`(?:(?<cause>[^[]*: )?\[client (?<client>\S+)\] )?(?<message>.*)$`,
  "s",
);
const NGINX_ERROR = new RegExp(
  String.raw`^(?<stamp>\d{4}/\d\d/\d\d [\d:]{8}) \[${LEVEL}\] (?<pid>\d+)#\d+: (?:\*\d+ )?(?<message>.*)$`,
  "s",
);
const NGINX_CLIENT = new RegExp(`, client: (${IP}|unix:), server: `, "g");

/** Both servers write local time with no zone. */
export function parseErrorLog(line, zone) {
  const apache = APACHE_ERROR.exec(line)?.groups;
  const parts = apache ?? NGINX_ERROR.exec(line)?.groups;
  const time = parts && parseTime(parts.stamp, null, zone);
  if (!time) return null;
  const { level, module, pid, cause = "", message } = parts;
  const ip = apache ? apacheClient(apache) : nginxClient(message);
  return { time, level, module: module || null, pid: pid ? Number(pid) : null, ip, message: cause + message };
}

/** The format that has a process id also puts a port after the address. */
const apacheClient = ({ client, pid }) => (client && pid ? client.replace(/:\d+$/, "") : client) ?? null;

/** nginx quotes the request unescaped, so a client can write a second "client:". Then neither is trusted. */
function nginxClient(message) {
  const matches = [...message.matchAll(NGINX_CLIENT)];
  return matches.length === 1 ? matches[0][1] : null;
}
