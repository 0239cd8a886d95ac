// The backslash escapes of Go, Apache and nginx. All three write a byte as \xHH, so a run of those is UTF-8.

const ESCAPE = /(?:\\x[\da-fA-F]{2})+|\\u[\da-fA-F]{4}|\\U00(?:0[\da-fA-F]|10)[\da-fA-F]{4}|\\./gs;
const CHARACTERS = { a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v", '"': '"', "\\": "\\", "/": "/" };

/** Text with an unknown escape, such as C:\Windows\new, was never escaped, and is returned as it is. */
export function unescaped(text) {
  if (!text.includes("\\")) return text;
  let isEscaped = true;
  const result = text.replace(ESCAPE, (code) => {
    if (code.length > 2) return code[1] === "x" ? fromBytes(code) : fromCodePoint(code);
    isEscaped &&= code[1] in CHARACTERS;
    return CHARACTERS[code[1]];
  });
  return isEscaped ? result : text;
}

const fromCodePoint = (code) => String.fromCodePoint(Number.parseInt(code.slice(2), 16));

/** Bytes that are not UTF-8 stay escaped, so that none is lost. */
function fromBytes(codes) {
  try {
    return decodeURIComponent(codes.replaceAll("\\x", "%"));
  } catch {
    return codes;
  }
}
