// Choosing the view, signing in, and following a server.

const embedded = JSON.parse(byId("data").textContent);
const source = embedded ? new Embedded(embedded) : new Live();
const views = {
  models: new Models(source),
  records: new Records(source, act),
  misses: new Misses(source, act),
  jobs: new Jobs(source, act),
};
const POLL_MS = 1000;
let summary = null;

function tabs() {
  const jobs = summary.active ? `${whole(summary.active)} active` : source.isLive && whole(summary.jobs);
  return [
    summary.has_models && ["models", ""],
    ["records", whole(summary.records)],
    (source.isLive || summary.misses > 0) && ["misses", whole(summary.misses)],
    source.isLive && ["jobs", jobs],
  ].filter(Boolean);
}

function notes() {
  const missed = ({ workload, times }) =>
    aside("Missed most: ", el("a", { href: address({ view: "misses" }) }, workload), `, ${plural(times, "time")}.`);
  return [summary.notes.map(summary.records ? (text) => aside(prose(text)) : note), summary.most_missed?.map(missed)];
}

async function show() {
  if (!summary) return;
  const offered = tabs();
  const usual = summary.has_models && !source.isLive ? "models" : "records";
  const name = offered.some(([one]) => one === place().view) ? place().view : usual;
  const focused = document.activeElement.dataset.tab;
  patch(byId("tabs"), offered.map(([one, count]) => el(
    "a", { href: address({ view: one }), "data-key": one, "data-tab": one, "aria-current": one === name && "page" },
    capital(one), count && el("small", {}, count),
  )));
  if (focused) document.querySelector(`[data-tab="${focused}"]`)?.focus();
  patch(byId("notes"), name === "records" && notes());
  document.querySelector("main").hidden = false;
  if (!views[name].node.isConnected) {
    byId("views").replaceChildren(views[name].node);
    tell(byId("news"));
  }
  await views[name].show(summary);
}

// Runs a step that may ask the server, and says what went wrong.
async function guarded(step) {
  try {
    await step();
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    if (summary) summary.version = null; // so that the next poll tries again
    if (error.status === 401) askToSignIn(source.token && "The server does not accept this token.");
    else tell(byId("trouble"), error.message);
  }
}

async function refresh() {
  const latest = await source.summary();
  const hasChanged = !summary || latest.version !== summary.version;
  byId("sign-in").hidden = true;
  byId("sign-out").hidden = !source.token;
  if (hasChanged) {
    summary = latest;
    await show();
  }
  tell(byId("trouble"));
}

// `action` changes something on the server, and gives what to say about it.
function act(action) {
  return guarded(async () => {
    try {
      tell(byId("news"), await action());
    } catch (error) {
      if (!(error instanceof Refused) || error.status === 401) throw error;
      const mayOnlyRead = error.status === 403 && source.token;
      tell(byId("news"), mayOnlyRead ? "This token may only read. Sign out, and sign in with the one in TILETUNE_TOKEN." : error.message);
    }
    await refresh();
  });
}

function askToSignIn(refusal) {
  const wasAsked = !byId("sign-in").hidden;
  [source.token, summary] = [null, null];
  for (const node of [document.querySelector("main"), byId("sign-out"), byId("trouble"), byId("news")]) node.hidden = true;
  byId("tabs").replaceChildren();
  byId("sign-in").hidden = false;
  if (refusal || !wasAsked) tell(byId("refused"), refusal);
  byId("token").focus();
}

function signIn(event) {
  event.preventDefault();
  const token = byId("token").value.trim();
  byId("token").value = "";
  if (!/^[ -~]+$/.test(token)) return askToSignIn("A token has only printable ASCII characters.");
  source.token = token;
  guarded(refresh);
}

async function follow() {
  const started = performance.now();
  if (!document.hidden && byId("sign-in").hidden) await guarded(refresh);
  // A large repository takes longer to answer, and its server has builds to serve.
  setTimeout(follow, Math.min(Math.max(POLL_MS, 4 * (performance.now() - started)), 10 * POLL_MS));
}

addEventListener("hashchange", () => guarded(show));
addEventListener("keydown", (event) => {
  const filter = document.querySelector(".filter");
  if (event.key !== "/" || !filter || event.target.matches("input, select")) return;
  event.preventDefault();
  filter.select();
});
byId("sign-in").addEventListener("submit", signIn);
byId("sign-out").addEventListener("click", () => {
  source.token = null;
  location.reload();
});
byId("server").hidden = !source.isLive;
if (source.isLive) follow();
else refresh();
