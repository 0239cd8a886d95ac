// `parse.syslog`: RFC 5424, RFC 3164, and the lines that rsyslog, journalctl and macOS write.

import FORMATS from "../../../records/time_formats.json" with { type: "json" };
import { parseTime } from "../parse_time.js";

const PRIORITY = /^<(\d{1,3})>/;
const MAX_PRIORITY = 191;
const RFC_5424 = /^1 (\S+) (\S+) (\S+) (\S+) (\S+) (-|(?:\[(?:[^\]"\\]|"(?:[^"\\]|\\.)*"|\\.)*\])+)(?: \uFEFF?(.*))?$/s;

const CLOCK = String.raw`\d\d?:\d\d:\d\d(?:[.,]\d+)?`;
const OFFSET = String.raw`(?:Z|[+-]\d\d(?::?\d\d)?)`;
const ZONE_NAME = `(?:UTC|GMT|${Object.keys(FORMATS.zoneAbbreviations).join("|")})`;
const YEAR = String.raw`(?:19|20)\d\d`;
/** Some zones' names are also good host names. So a name is a zone only if a host and a tag, or a year, follow it. */
const ZONE = String.raw`(?: (?:[+-]\d{4}|${ZONE_NAME}(?=:| ${YEAR}[ :]| [\w.-]+ \S+[:\]](?: |$))))`;
const STAMP = new RegExp(
  String.raw`^(?:[A-Za-z]{3} +\d\d? (?:${YEAR} ${CLOCK}${ZONE}?|${CLOCK}${ZONE}?(?: ${YEAR})?)` +
    String.raw`|\d{4}-\d\d-\d\d[Tt]${CLOCK}${OFFSET}?` +
    String.raw`|(?<needsTag>\d{4}-\d\d-\d\d ${CLOCK}(?:${OFFSET}|${ZONE})?` +
    String.raw`|[A-Z][a-z]{2} \d{4}-\d\d-\d\d ${CLOCK} \S+|\d{10}\.\d{6}))(?=:? |$)`,
);

const HOST = /^(?!\d+ )([\w.-]*\w\.?|-|[\da-f]*:[\da-f]*:[\da-f:.]*)(?: +|$)/i;
const LEVEL_NAME = /^(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|FATAL|CRITICAL|SEVERE)$/;
// A tag is `name[pid]:` or `name:`. rsyslog leaves out the colon after a process id that came by RFC 5424.
const TAG = /^(?:([^\s:[]+)\[([^\s\]]+)\](?::(?: |$)?| |$)|([^\s:[]+):(?: |$|(?=[a-z[])))/i;
// macOS has spaces in program names, and may put a sender and a level after the process id.
const MACOS_TAG = /^([^\s:[]+|[A-Z][^\s:[]*(?: [A-Z(][^\s:[]*){1,5})\[(\d+)\](?: (\(\S+\)))?(?: <\w+>)?:(?: |$)/;
/** The default and compact styles of `log show`, which name no host. */
const MACOS_LOG_SHOW = [
  /^0x[\da-f]+ +\w+ +0x[\da-f]+ +(?<pid>\d+) +\d+ +(?<program>[^:]+): ?(?<message>.*)$/s,
  /^(?:Df|Db|Sd|Ts|[AEFI] ) (?<program>[^:[]+)\[(?<pid>\d+):[\da-f]+\] ?(?<message>.*)$/s,
];

const orNull = (text) => (text === undefined || text === "-" ? null : text);

/** Returns null for a line in another format. `zone` applies to a timestamp that has none. */
export function parseSyslog(line, zone) {
  const text = String(line);
  const [prefix = "", priority] = PRIORITY.exec(text) ?? [];
  if (priority > MAX_PRIORITY) return null;
  const rest = text.slice(prefix.length);
  const parts = (priority && rfc5424Parts(rest)) || traditionalParts(rest);
  if (!parts) return null;
  const { stamp, host, program, pid, message = "", extra } = parts;
  const time = parseTime(stamp, null, zone);
  if (!time && stamp !== "-") return null;
  const entry = {
    time,
    host: orNull(host),
    program: orNull(program),
    pid: /^\d+$/.test(pid) ? Number(pid) : orNull(pid),
    message,
  };
  return Object.assign(entry, priority && { facility: priority >> 3, severity: priority & 7 }, extra);
}

function rfc5424Parts(text) {
  const [, stamp, host, program, pid, msgid, data, message] = RFC_5424.exec(text) ?? [];
  return stamp && { stamp, host, program, pid, message, extra: { msgid: orNull(msgid), data: orNull(data) } };
}

/** Many programs that are not syslog start a line with `2026-12-14 10:32:35`, so such a line counts only with a tag. */
function traditionalParts(text) {
  const match = STAMP.exec(text);
  if (!match) return null;
  const rest = text.slice(match[0].length).replace(/^:? +/, "");
  const { needsTag } = match.groups;
  const parts = (needsTag && logShowParts(rest)) || hostAndTag(rest);
  const isOtherLog = LEVEL_NAME.test(parts.host) || (LEVEL_NAME.test(parts.program) && !parts.host);
  if (isOtherLog || !(parts.program || (!needsTag && (parts.host || rest.startsWith("--- "))))) return null;
  parts.stamp = match[0];
  return parts;
}

const logShowParts = (text) => (MACOS_LOG_SHOW[0].exec(text) ?? MACOS_LOG_SHOW[1].exec(text))?.groups;

/** The host is optional. A first word that is shaped like a tag is no host. */
function hostAndTag(text) {
  const [prefix = "", host] = HOST.exec(text) ?? [];
  const rest = text.slice(prefix.length);
  const [macTag, macProgram, macPid, sender] = MACOS_TAG.exec(rest) ?? [];
  if (macTag) {
    return {
      host,
      program: macProgram,
      pid: macPid,
      message: (sender ? `${sender}: ` : "") + rest.slice(macTag.length),
    };
  }
  const [tag = "", program, pid, programAlone] = TAG.exec(rest) ?? [];
  return { host, program: program ?? programAlone, pid, message: rest.slice(tag.length) };
}
