const ENTRY = /^(\S+ \S+) (\w+) +\[(.+?)\] (\S+) - (.*)(?:\n([\s\S]*))?/;

function enrich({ message, file }) {
  const entry = ENTRY.exec(message);
  if (!entry) throw new Error("not a log entry");
  const [, stamp, level, thread, logger, text, trace] = entry;
  const rootCause = trace?.match(/^(?:Caused by: )?[\w.$]+(?:Exception|Error)\b.*/gm)?.at(-1);
  return {
    time: parse.time(stamp),
    level,
    thread,
    logger,
    text,
    cause: rootCause?.replace("Caused by: ", ""),
    trace,
    file,
  };
}
