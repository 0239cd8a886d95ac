// The API. The token lasts as long as the browser's tab, and is never a cookie, so no other site can use it.

export const session = {
  get token() {
    return sessionStorage.getItem("token");
  },
  begin(token) {
    sessionStorage.setItem("token", token);
  },
  end() {
    sessionStorage.removeItem("token");
  },
};

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const encodeName = (name) => name.split("/").map(encodeURIComponent).join("/");

/** Requests `api/KIND/NAME` relative to the page, so that it also works below a proxy's path. */
export async function request(kind, name = "", { query = {}, headers, ...options } = {}) {
  const response = await fetch(`api/${kind}${encodeName(name)}?${new URLSearchParams(query)}`, {
    ...options,
    headers: { ...headers, Authorization: `Bearer ${session.token}` },
    signal: AbortSignal.timeout(60_000),
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({ error: `The service answered ${response.status}.` }));
  throw new ApiError(body.error, response.status);
}

export async function json(...parts) {
  return (await request(...parts)).json();
}

/** The last lines of a stream. Each call of `more` returns the lines that are new since the last call. */
export class Tail {
  #position = 0;

  constructor(name, size) {
    this.name = name;
    this.size = size;
  }

  async more() {
    const response = await request("records", this.name, { query: { after: this.#position, last: this.size } });
    const lines = (await response.text()).split("\n").slice(0, -1);
    const end = Number(response.headers.get("Tailrace-Position"));
    this.#position = end < this.#position ? 0 : end; // the bucket was purged
    return lines;
  }
}
