// Where the data comes from: the report itself, or a server. Both answer the same questions.

class Embedded {
  isLive = false;

  constructor(data) {
    this.data = data;
    const bytes = Uint8Array.from(atob(data.packed), (letter) => letter.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    this.packed = new Response(stream).json();
  }

  async summary() {
    return this.data.summary;
  }

  async models() {
    return (await this.packed).models;
  }

  async list(kind, { filter, sort, descending, offset, limit }) {
    const [terms, matches] = [filter && (await this.packed).terms[kind], matcher(filter)];
    const rows = this.data[kind].filter((_, at) => !filter || matches(terms[at]));
    const sign = descending ? -1 : 1;
    if (sort === "workload") descending && rows.reverse();
    else if (sort) rows.sort((a, b) => !a[sort] - !b[sort] || sign * (a[sort] - b[sort]));
    return { total: rows.length, rows: rows.slice(offset, offset + limit), all: rows };
  }

  async record(id) {
    const at = this.data.records.findIndex((row) => row.id === id);
    if (at < 0) return null;
    return { ...this.data.records[at], ...JSON.parse((await this.packed).details[at]) };
  }
}

class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

class Live {
  isLive = true;

  get token() {
    return sessionStorage.getItem("tiletune-token");
  }

  set token(token) {
    if (token) sessionStorage.setItem("tiletune-token", token);
    else sessionStorage.removeItem("tiletune-token");
  }

  summary() {
    return this.call("GET", "page/summary");
  }

  models(onward) {
    return this.patiently("page/models", onward);
  }

  list(kind, query, onward) {
    return this.patiently(`page/${kind}?${new URLSearchParams(query)}`, onward);
  }

  async record(id) {
    try {
      return await this.call("GET", `page/records/${encodeURIComponent(id)}`);
    } catch (error) {
      if (error.status === 404) return null;
      throw error;
    }
  }

  tune(misses) {
    return this.call("POST", "page/jobs", { misses });
  }

  cancel(job) {
    return this.call("DELETE", `jobs/${job}`);
  }

  // The server does long work in turns. `onward` is told the share done, and says whether to go on.
  async patiently(path, onward) {
    for (;;) {
      const answer = await this.call("GET", path);
      if (answer.done === undefined) return answer;
      if (!onward(answer.done)) return null;
    }
  }

  async call(method, path, body) {
    // Without the user and password of the address bar, which fetch() refuses.
    const url = new URL(`v1/${path}`, location.origin + location.pathname);
    const headers = { "X-Requested-With": "tiletune", "Content-Type": "application/json" };
    if (this.token) headers.Authorization = `Bearer ${this.token}`;
    const options = { method, headers, body: body && JSON.stringify(body), cache: "no-store" };
    const response = await fetch(url, options).catch(() => {
      throw new Refused(0, "The server does not answer. This page keeps trying.");
    });
    const answer = await response.json().catch(() => null);
    if (response.ok && answer) return answer;
    const cause = answer?.error ?? `status ${response.status}`;
    throw new Refused(response.status, `The server refused: ${cause}.`);
  }
}
